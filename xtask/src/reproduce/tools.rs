//! Finding the turn that went wrong in an agent's generated episodes.

use anyhow::Result;

use super::lab::{Lab, SEEDS, table};

/// The best on the dev split, of the settings from which LCA's were chosen.
const TUNED_UNIFORM_CREDIT: &str = "--set objective=UniformCredit \
    --set optimizer.learning_rate=0.0005 --set optimizer.weight_decay=0.05 \
    --set model.backbone.Random.heads=8 --set model.backbone.Random.locality=0.5";

pub fn turns(lab: &Lab) -> Result<()> {
    let task =
        "--task tools --set min_steps=2 --set max_steps=5 --set max_value=9 --set max_operand=4";
    lab.save("tools.jsonl", &format!("data generate --seed 7 --split test --count 1000 {task}"))?;
    let rows = [
        ("LCA", ""),
        ("Uniform credit", "--set objective=UniformCredit"),
        ("Uniform credit, at its own best settings", TUNED_UNIFORM_CREDIT),
    ];
    table(&["Method", "First-error F1", "Outcome AUC"], &rows, &SEEDS, |name, flags, seed| {
        lab.compare(&format!("tools-{name}"), seed, &format!("tools.ron {flags}"))?;
        let figure = |kind, key| lab.eval(&format!("tools-{name}-{seed}"), [kind, "tools"], &[key]);
        Ok([figure("first-error", "f1")?, figure("outcome", "auc")?].concat())
    })
}
