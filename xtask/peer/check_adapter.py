"""Checks that the TRL adapter rewards an episode as `prm score` scores the same row."""

import argparse
import sys
from pathlib import Path

from server import Row, largest_gap, offline, serve

sys.path.append(str(Path(__file__).resolve().parents[2] / "adapters"))

from prm_reward import trl_reward

PROMPT = [
    {"role": "system", "content": "Use the tool."},
    {"role": "user", "content": [{"type": "text", "text": "What is 6 * 7?"}]},
]


def episode(expression: str, result: str) -> list[Row]:
    call = {"name": "calculate", "arguments": {"expression": expression}}
    return [
        {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": result},
        {"role": "assistant", "content": "Done."},
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prm", type=Path, required=True, help="the prm binary")
    parser.add_argument("--model", required=True, help="the reward model")
    args = parser.parse_args()

    episodes = [episode("6 * 7", "42"), episode("6 + 7", "13")]
    with serve(args.prm, args.model, "--aggregate", "mean") as server:
        rewards = trl_reward(server.url)([PROMPT] * len(episodes), episodes)
    rows = [{"prompt": PROMPT, "completion": turns} for turns in episodes]
    scored, _ = offline(args.prm, args.model, rows, "--aggregate", "mean")
    scores = [row["score"] for row in scored]
    assert largest_gap([rewards], [scores]) < 1e-5, (rewards, scores)
    assert abs(rewards[0] - rewards[1]) > 1e-4, "the episodes were read alike"
    print(f"the adapter's rewards are prm score's: {rewards}")


if __name__ == "__main__":
    main()
