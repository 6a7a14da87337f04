"""Plain English for the names in the tables."""

ARMS = {
    "arm_ctx": "Context only",
    "arm_qry_i": "Query only (empty system)",
    "arm_qry_ii": "Query only (no system)",
    "arm_qry_iii": "Query only (context masked)",
    "arm_concat_i": "Stitched (empty system)",
    "arm_concat_ii": "Stitched (no system)",
    "arm_concat_iii": "Stitched (context masked)",
    "arm_blend": "Blended predictions",
    "arm_full": "Full prompt",
    "arm_qry_mix": "Query, seeing the context",
    "arm_concat_mix": "Stitched, seeing the context",
}
ROUNDS = {"parent": "Last token", "pooled": "Span mean", "mixed": "Mixed forward"}
REGIMES = {
    "both_unseen": "Both unseen",
    "unseen_family": "Unseen family",
    "unseen_query": "Unseen query",
    "transfer": "Transfer",
}
RULES = {"press": "Leave one cell out", "query_groups": "Leave one query out", "nested": "Nested"}
# What is compared, then what a positive and a negative verdict mean.
CONTRASTS = {
    "interaction": (
        "Full prompt minus stitched",
        "the full prompt is more readable than its two parts stitched together",
        "the stitched parts are more readable than the full prompt",
    ),
    "context_vs_query": (
        "Context minus query",
        "the context tells more about the answer than the query does",
        "the query tells more about the answer than the context does",
    ),
    "interaction_change": (
        "Change in full minus stitched",
        "span means help the full prompt against the stitched pair",
        "span means hurt the full prompt against the stitched pair",
    ),
    "query_change": (
        "Change in query only",
        "span means make the query more readable",
        "span means make the query less readable",
    ),
    "mixing": (
        "Attention to the context: on minus off",
        "attention mixing adds readable information",
        "attention mixing removes readable information",
    ),
    "mixing_vs_empty": (
        "Seeing the context minus empty system",
        "a query that sees the context is more readable than one alone",
        "a query that sees the context is less readable than one alone",
    ),
    "stitch_best": (
        "Mixed minus stitched (empty system)",
        "the mixed forward beats two separate forwards",
        "two separate forwards beat the mixed one",
    ),
    "stitch_matched": (
        "Mixed minus stitched (masked)",
        "the mixed forward beats the position-matched separate ones",
        "the position-matched separate forwards beat the mixed one",
    ),
    "dilution": (
        "Two spans minus whole span",
        "one mean over the whole prompt dilutes what two span means keep",
        "one mean over the whole prompt reads better than two span means",
    ),
}


def contrast_words(name: str) -> tuple[str, str, str]:
    if name.endswith("_ii") and (known := CONTRASTS.get(name.removesuffix("_ii"))):
        return (
            f"{known[0].replace(' (empty system)', '').replace('empty system', 'query alone')} (no system)",
            known[1],
            known[2],
        )
    return CONTRASTS.get(name, (name, "the difference is positive", "the difference is negative"))
