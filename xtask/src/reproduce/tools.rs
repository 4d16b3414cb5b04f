//! Finding the turn that went wrong in an agent's generated episodes.

use anyhow::Result;

use super::lab::{Lab, SEEDS, table};

pub fn turns(lab: &Lab) -> Result<()> {
    let task =
        "--task tools --set min_steps=2 --set max_steps=5 --set max_value=9 --set max_operand=4";
    lab.save("tools.jsonl", &format!("data generate --seed 7 --split test --count 1000 {task}"))?;
    let rows = [("LCA", ""), ("Uniform credit", "--set objective=UniformCredit")];
    table(&["Method", "First-error F1", "Outcome AUC"], &rows, &SEEDS, |name, flags, seed| {
        lab.compare(&format!("tools-{name}"), seed, &format!("tools.ron {flags}"))?;
        let figure = |kind, key| lab.eval(&format!("tools-{name}-{seed}"), [kind, "tools"], &[key]);
        Ok([figure("first-error", "f1")?, figure("outcome", "auc")?].concat())
    })
}
