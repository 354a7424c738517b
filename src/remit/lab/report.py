"""Write findings down: as JSON, as a page that needs nothing else, and as a sheet of verdicts to label."""

import csv
import io
from pathlib import Path

from remit.lab import charts
from remit.lab.results import Findings
from remit.present import wording
from remit.store.fs.files import write_atomically

RESULTS = "results.json"
PAGE = "report.html"
SHEET = "to-label.csv"


def render_page(findings: Findings) -> str:
    import jinja2

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["place"] = lambda share: f"{100 * share:.2f}%"
    template = environment.from_string(Path(__file__).with_name(PAGE).read_text(encoding="utf-8"))
    return template.render(findings=findings, charts=charts.build_charts, spent=wording.format_usage(findings.usage))


def _render_sheet(findings: Findings) -> str:
    """Return a CSV file of what was judged, without the verdicts, which would sway whoever labels it."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(("id", "label", "question", "text"))
    for name, judgement in sorted(findings.judgements.items()):
        writer.writerow((name, "", _escape_formula(judgement.question), _escape_formula(judgement.text[:30_000])))
    return output.getvalue()


def _escape_formula(cell: str) -> str:
    """Keep a spreadsheet from taking the cell for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write(findings: Findings, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RESULTS, findings.model_dump_json(indent=1, exclude_none=True).encode())
    write_atomically(folder / PAGE, render_page(findings).encode(errors="replace"))
    if findings.judgements and not findings.stopped:
        sheet_exists = (folder / SHEET).exists()  # it may have someone's labels, so it is not overwritten
        name = f"to-label-{findings.run}.csv" if sheet_exists else SHEET
        write_atomically(folder / name, _render_sheet(findings).encode("utf-8-sig", errors="replace"))
