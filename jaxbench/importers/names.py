"""What a column's name says about its role."""

import re

from jaxbench.spec.direction import ERRORS, HIGHER, LOWER, words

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
_COUNTS = rf"(?!.*\b({HIGHER}|{ERRORS}|per|best)\b)(.* )?"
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


def is_a(role: str, name: str) -> bool:
    """Whether `name` is one of those in the pattern `role`."""
    return bool(re.fullmatch(role, words(name)))


def is_only_a_metric(name: str) -> bool:
    """Whether `name` says what was measured, and nothing of whose score it is."""
    filler = "train(ing)?|val(id|idation)?|test|eval|dev|final|best|last|mean"
    return is_a(rf"(({filler}) )*({HIGHER}|{LOWER})( ?\d+)?( ({filler}|s|ms))?", name)
