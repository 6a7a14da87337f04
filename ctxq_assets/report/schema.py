"""The tables of skill.duckdb. docs/tables.md says what each column means."""

TEXT = (
    "round genre regime arm name family context_id query_id query_group query text system messages verdict "
    "registered_verdict reason formula selection space presentation asset partition revision input_asset "
    "input_partition input_revision gate status detail note key value_text pinned_by"
)
TYPES = (
    dict.fromkeys(TEXT.split(), "VARCHAR")
    | dict.fromkeys(["layer", "draw", "query_fold", "tokens"], "INTEGER")
    | dict.fromkeys(
        [
            "headline",
            "above_ceiling",
            "defined",
            "cut",
            "empty",
            "imported",
            "hidden",
            "same_answer",
            "pinned",
        ],
        "BOOLEAN",
    )
    | {"token_ids": "INTEGER[]"}
)
INTERVALS = "low high error registered_low registered_high crossed_low crossed_high"
COLUMNS = {
    "cell_skill": "round genre regime arm layer context_id family query_id ss_res ss_tot",
    "skill": f"round genre regime arm layer headline skill ambient_skill {INTERVALS} p_value p_sweep "
    "null_low null_high ceiling above_ceiling",
    "family_skill": "round genre regime arm layer family skill",
    "contrasts": f"round genre name layer headline formula value {INTERVALS} verdict reason "
    "registered_verdict fraction_closed",
    "family_contrasts": "round genre name layer family value",
    "decomposability": "round genre layer presentation defined value low high denominator se_denominator guard",
    "nulls": "round genre regime arm layer draw skill",
    "null_bands": "round genre regime arm percentile skill",
    "variance_shares": "round genre layer space context query interaction",
    "penalties": "round genre regime arm layer selection family query_fold penalty first_weight second_weight skill",
    "ladder": "round genre regime arm layer penalty skill",
    "selection_rules": "round genre arm layer selection skill",
    "selection_folds": "round genre arm layer selection family query_fold penalty skill",
    "predictions": "round genre arm layer context_id family query_id predicted actual",
    "target_shifts": "round genre layer context_id family shift",
    "answer_shifts": "round genre context_id family changed distance",
    "completions": "round genre context_id query_id query text token_ids cut empty imported hidden",
    "regeneration": "round genre context_id query_id same_answer layer cosine",
    "contexts": "round context_id family system messages tokens",
    "queries": "round genre query_id query query_group query_fold tokens",
    "gates": "asset partition round genre gate status detail",
    "gate_scores": "asset partition round genre gate cosine",
    "lineage": "asset partition revision input_asset input_partition input_revision pinned",
    "partitions": "asset partition round genre status reason revision pinned_by",
    "notes": "round genre note",
    "settings": "key value_text",
}
SCHEMA = {table: {column: TYPES.get(column, "DOUBLE") for column in names.split()} for table, names in COLUMNS.items()}
SCHEMA["variance_shares"]["query"] = "DOUBLE"
