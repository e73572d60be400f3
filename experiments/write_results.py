"""Regenerates the tables of ``docs/results.md``, and leaves its text alone.

Each table lies between two comments, of which the first names the experiment that prints it:

    <!-- run: wsclean.py bright --methods pofd -->
    <!-- end -->

After the command, ``| rows: PATTERN`` keeps only the rows whose first cell matches, and ``| table: N`` only the Nth
table. The experiments resume from their finished cases, so give a new ``--out`` once the code has changed. Options that
this script does not know, such as ``--out``, ``--samples``, ``--workers`` and ``--small``, go to every experiment.
"""

import argparse
import re
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

from radiocnn.runtime.output import whole

FOLDER = Path(__file__).resolve().parent
BLOCK = re.compile(r"^<!-- run: ([^\n]*?) -->\n((?:(?!<!-- run: ).)*?)^<!-- end -->", re.MULTILINE | re.DOTALL)


@cache
def printed_tables(command, options):
    script, *words = shlex.split(command)
    print("Running", command, file=sys.stderr, flush=True)
    run = subprocess.run([sys.executable, FOLDER / script, *words, *options], stdout=subprocess.PIPE, text=True)
    tables = [table.splitlines() for table in re.findall(r"(?:^\|.*\n)+", run.stdout, re.MULTILINE)]
    if run.returncode or not tables:
        raise SystemExit(f"{command} failed or printed no table; the blocks before it were written.")
    return tables


def tables_for(marker, options):
    command, *choices = re.split(r" \| (?=rows: |table: )", marker)
    choices, tables = dict(choice.split(": ", 1) for choice in choices), printed_tables(command, options)
    if "table" in choices:
        tables = [tables[int(choices["table"]) - 1]]
    texts = []
    for header, rule, *rows in tables:
        if kept := [row for row in rows if re.search(choices.get("rows", ""), row.split("|")[1].strip())]:
            texts.append("\n".join([header, rule, *kept, ""]))
    if not texts:
        raise SystemExit(f"No row is left of {marker}.")
    return "\n".join(texts)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--page", type=Path, default=FOLDER.parent / "docs" / "results.md")
    parser.add_argument("--only", default="", help="only the blocks whose command matches this pattern")
    given, options = parser.parse_known_args()
    text = given.page.read_text("utf-8")
    markers = [marker for marker, _ in BLOCK.findall(text)]
    if len(markers) != text.count("<!-- run: "):
        raise SystemExit(f"A block of {given.page} lacks its <!-- end -->.")
    for marker in [marker for marker in markers if re.search(given.only, marker)]:
        new = f"<!-- run: {marker} -->\n\n{tables_for(marker, tuple(options))}\n<!-- end -->"
        text = given.page.read_text("utf-8")  # it may have been edited while the experiment ran
        with whole(given.page, overwrite=True) as draft:
            draft.write_text(
                BLOCK.sub(lambda old, marker=marker, new=new: new if old[1] == marker else old[0], text), "utf-8"
            )


if __name__ == "__main__":
    main()
