"""Whether a higher score is the better one, as a metric's name tells it."""

import functools
import re

HIGHER = (
    r"acc(uracy)?|rewards?|returns?|au(ro|pr)?c|f ?1|f (score|measure|beta)|precision|recall|m?ap|"
    r"m?iou|dice|jaccard|bleu|rouge|meteor|chrf|r ?2|psnr|ssim|success|ndcg|mrr|hits?|kappa|mcc|"
    r"corr(elation)?|pearsonr?|spearmanr?|em|win rate|exact match|pass|likelihood|elbo|sensitivity|"
    r"specificity|elo|throughput|speedup|per sec(ond)?|top ?\d"
)
ERRORS = (
    r"loss(es)?|err|errors?|r?mse|mae|mape|perplexity|ppl|nll|bp[bcd]|[wc]er|fid|lpips|regret|"
    r"brier|crps|ece|deviance|cross entropy"
)
LOWER = rf"{ERRORS}|latency|(run|wall ?)?time|seconds|duration|objective value"
_A_CHANGE = (
    r"\b(drop|gap|gain|reduction|improvement|(de|in)crease|degradation|delta|diff(erence)?|change|"
    r"minus|inverse)\b|^1 "
)
"""A difference of two scores may be better either way."""


@functools.lru_cache(4096)
def words(name: str) -> str:
    """`name` in lower case, with one space between its words."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def says_higher(name: str) -> bool | None:
    """Whether higher is better, by the last word in `name` that tells; None if none does.

    A word that only says what the score is measured over, as in `loss_at_top1`, does not count.
    """
    pattern = rf"(?<![a-z])(?:({HIGHER})|{LOWER})(?![a-z])"
    spaced = words(name)
    if re.search(r"(steps|epochs|iter(ation)?s|tokens|samples|episodes) (to|until)\b", spaced):
        return False
    if re.search(_A_CHANGE, spaced):
        return None
    head = re.split(r" (?:at|to|by|on|per(?! sec)|over|for|vs) ", spaced)[0]
    spellings = (head, spaced, words(name.lower()))
    matches_by_spelling = (re.findall(pattern, text) for text in spellings)
    matches = next(filter(None, matches_by_spelling), [])
    is_negated = bool(re.search(r"\bneg(ative|ated)?\b", spaced))
    if not matches:
        return True if re.search(r"\bneg\b", spaced) else None
    return bool(matches[-1][0]) != is_negated


def ask(metric: str) -> str:
    """What to tell a user whose metric's name does not show its direction."""
    return (
        f"The name {metric!r} does not say which way is better. Pass --lower-is-better or "
        "--higher-is-better (higher_is_better=)."
    )
