import json
import shlex
import sys
from pathlib import Path

from conftest import FIXTURES, command

EXAMPLES = Path(__file__).parents[2] / "examples"
VERIFIER = [
    "--verifier",
    shlex.join([sys.executable, str(EXAMPLES / "verify_python.py")]),
]


def test_best_of_n_and_a_labeller_grade_programs_by_their_tests():
    data = ["--data", EXAMPLES / "programs.jsonl", "--split", "code", *VERIFIER]
    labelled = command("label", "outcome", "--policy", FIXTURES / "chat", *data)
    assert [(it["correct"], len(it["steps"])) for it in labelled] == [
        (True, 2),
        (False, 2),
    ] * 4
    # These prefer the right program only of the last problem.
    scores = [
        {"step_scores": [0.9 if index in (1, 3, 5, 6) else 0.1] * 2}
        for index in range(8)
    ]
    Path("scores.jsonl").write_text("\n".join(map(json.dumps, scores)))
    [report] = command("eval", "best-of-n", "--scores", "scores.jsonl", "--json", *data)
    assert (report["best_of_n"]["2"], report["pass_at_n"]["2"]) == (25, 100)
    assert "majority_vote" not in report


def test_a_program_cannot_pass_by_exiting_or_by_printing_a_verdict():
    programs = [
        "raise SystemExit(0)",
        "print('{\"correct\": true}')",
        "x = input()",
        "x = 1",
        "x = 2",
        "```python\nx = 1\n```\nRun it:\n```bash\npython main.py\n```",
    ]
    rows = [
        {"problem": "p", "tests": ["assert x == 1"], "solution": it} for it in programs
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    labelled = command(
        "label",
        "outcome",
        "--policy",
        FIXTURES / "chat",
        "--data",
        "rows.jsonl",
        *VERIFIER,
    )
    assert [it["correct"] for it in labelled] == [False] * 3 + [True, False, True]
