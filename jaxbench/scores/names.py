"""What a column's name says about its role, and a metric's name about its direction."""

import re

SEED = r"(.* )?seeds?( ?(id|no|num|number))?|randomseed|random state"
PAIR = r"pair|fold|rep(licate)?|run( ?id)?"
FOLD = r"(.* )?fold( (id|idx|index|no))?|cv( split)?"
REPEAT = r"rep(eat|etition|licate)?"
DATA_SET = r"(data ?set|benchmark|task|env(ironment)?|game|problem|corpus)s?( (name|id))?"
METHOD = r"method|variant|arm|algo(rithm)?|optimi[sz]er"
LABEL = r"key|model|agent|system|condition|config|name|group"
_STEPS = r"(time)?step|epoch|iter|iteration|episode|checkpoint|ckpt"
STEP = rf"(.* )?({_STEPS})|trial( ?(id|number))?|number"
PROGRESS = rf"{STEP}|(.* )?(({_STEPS})s|tokens|frames|updates|rounds)( (?!per|sec|to ).*)?|round"
SIZE = r"(n|num) (train|test)|(train|test) size"
SETTING = (
    r"(.* )?(lr|learning rate|step size|decay|wd|momentum|dropout|batch( size)?|bs|beta ?\d|"
    r"eps(ilon)?|warmup|width|depth|layers|hidden( size| dim)?|temperature|lambda|alpha|gamma)|"
    r"(params?|cfg|config(uration)?|h(yper)?param(eter)?s?|settings?)( .*)?"
)
SCOPE = rf"{DATA_SET}|split|subset|phase|metric"
SPREAD = r"(.* )?(std|sd|stdev|sem|se|stderr|ci|rank)( .*)?"
STATISTIC = r"mean|average|avg|median|std|sd|stdev|sem|stderr|variance|min|max|sum|total|count|n"

_HIGHER = (
    r"acc(uracy)?|rewards?|returns?|au(ro|pr)?c|f ?1|f (score|measure|beta)|precision|recall|m?ap|"
    r"m?iou|dice|jaccard|bleu|rouge|meteor|chrf|r ?2|psnr|ssim|success|ndcg|mrr|hits?|kappa|mcc|"
    r"corr(elation)?|pearson|spearman|win rate|exact match|pass|likelihood|elbo|sensitivity|"
    r"specificity|elo|throughput|speedup|per sec(ond)?|top ?\d"
)
_LOWER = (
    r"loss(es)?|err|errors?|r?mse|mae|mape|perplexity|ppl|nll|bp[bcd]|[wc]er|fid|lpips|regret|"
    r"brier|ece|deviance|cross entropy|latency|(run|wall ?)?time|seconds|duration"
)


def words(name: str) -> str:
    """`name` in lower case, with a space for whatever parts its words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def is_a(role: str, name: str) -> bool:
    """Whether `name` is one of those in the pattern `role`."""
    return bool(re.fullmatch(role, words(name)))


def says_higher(name: str) -> bool | None:
    """Whether higher is better, by the last word in `name` that tells; None if none does."""
    pattern, said = rf"(?<![a-z])(?:({_HIGHER})|{_LOWER})(?![a-z])", words(name)
    found = re.findall(pattern, said) or re.findall(pattern, words(name.lower()))
    if not found:
        return True if re.search(r"\bneg\b", said) else None
    return bool(found[-1][0]) != bool(re.search(r"\bneg(ative|ated)?\b", said))


def is_only_a_metric(name: str) -> bool:
    """Whether `name` says what was measured, and nothing of whose score it is."""
    filler = "train(ing)?|val(id|idation)?|test|eval|dev|final|best|last|mean"
    return is_a(rf"(({filler}) )*({_HIGHER}|{_LOWER})( ?\d+)?( ({filler}|s|ms))?", name)
