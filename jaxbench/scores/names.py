"""What a column's name says about its role, and a metric's name about its direction."""

import functools
import re

_HIGHER = (
    r"acc(uracy)?|rewards?|returns?|au(ro|pr)?c|f ?1|f (score|measure|beta)|precision|recall|m?ap|"
    r"m?iou|dice|jaccard|bleu|rouge|meteor|chrf|r ?2|psnr|ssim|success|ndcg|mrr|hits?|kappa|mcc|"
    r"corr(elation)?|pearsonr?|spearmanr?|em|win rate|exact match|pass|likelihood|elbo|sensitivity|"
    r"specificity|elo|throughput|speedup|per sec(ond)?|top ?\d"
)
_ERRORS = (
    r"loss(es)?|err|errors?|r?mse|mae|mape|perplexity|ppl|nll|bp[bcd]|[wc]er|fid|lpips|regret|"
    r"brier|crps|ece|deviance|cross entropy"
)
_LOWER = rf"{_ERRORS}|latency|(run|wall ?)?time|seconds|duration"

_PREFIX = r"((h?params?|config|tags) )?"

SEED = r"(.* )?seeds?( ?(id|no|num|number))?|randomseed|random state"
PAIR = r"pair|fold|(idx )?rep(licate)?|run( ?id)?"
FOLD = r"(.* )?fold( (id|idx|index|no))?|cv( split)?"
REPEAT = r"(idx )?rep(eat|etition|licate)?( (id|idx|index))?"
DATA_SET = (
    rf"{_PREFIX}(data ?set|benchmark|task|env(ironment)?|game|problem|corpus|workload)s?"
    r"( (name|id))?|data name"
)
ITEM = (
    r"(test |eval )?(sample|item|example|question|doc(ument)?|prompt|instance|image|query|"
    r"sentence|utterance)( (id|idx|index|no|number|name))?"
)
TRIAL = r"trial( ?(id|number))?|number"
RESTART = r"version|attempt|try|restart|retry|resume|part|time"
PLACE = (
    r"(.* )?(dir|path|folder|output|file|id|uuid|(run|job|exp|experiment) name|host(name)?|port)"
)
SPLIT = r"train(ing)?|val(id|idation)?|test|eval(uation)?|dev"
METHOD = rf"{_PREFIX}(method|variant|arm|algo(rithm)?|optimi[sz]er|solver)( name)?"
LABEL = r"key|model|agent|system|condition|config|name|group"
_STEPS = r"(time)?step|epoch|iter|iteration|episode|checkpoint|ckpt"
_COUNTS = rf"(?!.*\b({_HIGHER}|{_ERRORS}|per|best)\b)(.* )?"
"""What may come before a counter's name. Lightning logs a loss as `loss_step` and `loss_epoch`."""

STEP = rf"{_COUNTS}({_STEPS})|{TRIAL}"
PROGRESS = rf"{STEP}|{_COUNTS}(({_STEPS})s|tokens|frames|updates|rounds)( (?!per|sec|to ).*)?|round"
SIZE = r"(n|num) (train|test)|(train|test) size"
SETTING = (
    r"(.* )?(lr|learning rate|step size|decay|wd|momentum|dropout|batch( size)?|bs|beta ?\d|"
    r"eps(ilon)?|warmup|width|depth|layers|hidden( size| dim)?|temperature|lambda|alpha|gamma)|"
    r"(params?|cfg|config(uration)?|h(yper)?param(eter)?s?|settings?)( .*)?"
)
SCOPE = rf"{DATA_SET}|split|subset|phase|metric"
SPREAD = r"(.* )?(std|sd|stdev|sem|se|stderr|ci|rank)( .*)?"
STATISTIC = (
    r"(geo(metric)? ?|macro |grand )?(mean|average|avg|total)|median|iqm|std|sd|stdev|sem|stderr|"
    r"variance|min|max|sum|count|n|overall|all|aggregated?|summary|pooled"
)


@functools.lru_cache(4096)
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
