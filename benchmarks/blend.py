"""The blend's skill against its better part's, at the headline layer of finished studies. Arguments: their homes."""

import sys

from ctxq_assets.results import Results


def main(homes: list[str]) -> None:
    for home in homes:
        skills = Results(home).table("skill", headline=True, arm=["arm_ctx", "arm_qry_i", "arm_blend"])
        table = skills.pivot_table("skill", ["genre", "round"], "arm")
        table["margin"] = table.arm_blend - table[["arm_ctx", "arm_qry_i"]].max(axis=1)
        print(home, table.round(3), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
