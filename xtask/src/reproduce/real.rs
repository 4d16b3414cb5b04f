//! The objectives on public data, with a frozen SmolLM2-135M whose step vectors they all share.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::arithmetic::{OUTCOME_METHODS, PLAIN_PRISM};
use super::lab::{Lab, SEEDS, pick, rows, table};

/// Puts the files where the commands can name them, with every tenth row of PRMBench up to 300.
pub fn copy_inputs(lab: &Lab, data: &Path) -> Result<()> {
    for file in [
        "gsm8k-outcomes/train.jsonl",
        "gsm8k-outcomes/test.jsonl",
        "processbench/gsm8k.json",
        "prm800k-pairs/train.jsonl",
        "prm800k-pairs/test.jsonl",
    ] {
        std::fs::copy(data.join(file), lab.folder.join(file.replace('/', "-"))).context(file)?;
    }
    let files = std::fs::read_dir(data.join("prmbench"))?.flatten().map(|entry| entry.path());
    let text: String = files.sorted().map(std::fs::read_to_string).try_collect()?;
    lab.write_rows("prmbench-300.jsonl", rows(&text)?.into_iter().step_by(10).take(300))
}

pub fn outcomes(lab: &Lab) -> Result<()> {
    let measure = |name: &str, setting: &&str, seed| {
        let (name, data) = (format!("gsm8k-{name}"), "gsm8k-outcomes-train.jsonl");
        lab.compare(&name, seed, &format!("lca-frozen.ron --data {data} --set {setting}"))?;
        let eval = |what: &str, flags: &str| {
            let line = format!("eval {flags} --cache --model {name}-{seed}");
            lab.json(&format!("{name}-{seed}-{what}"), &line)
        };
        let steps = "first-error --data processbench-gsm8k.json";
        Ok([
            pick(
                &eval("outcome", "outcome --data gsm8k-outcomes-test.jsonl")?,
                &["auc", "within_problem_auc"],
            )?,
            pick(&eval("f1", steps)?, &["f1"])?,
            pick(&eval("best-f1", &format!("{steps} --calibrate"))?, &["f1"])?,
        ]
        .concat())
    };
    // Alone, so that the step vectors are computed once and on all cores.
    measure("sws", &OUTCOME_METHODS[0].1, 0)?;
    let columns = [
        "Method",
        "Outcome AUC",
        "AUC within a problem",
        "ProcessBench F1",
        "F1 at the best threshold",
    ];
    table(&columns, &OUTCOME_METHODS, &SEEDS, measure)
}

pub fn pairs(lab: &Lab) -> Result<()> {
    let measure = |name: &str, setting: &&str, seed| {
        let (name, data) = (format!("prm800k-{name}"), "prm800k-pairs-train.jsonl");
        lab.compare(&name, seed, &format!("prism-frozen.ron --data {data} --set {setting}"))?;
        let eval = |kind: &str, data: &str| {
            let line = format!("eval {kind} --data {data} --cache --model {name}-{seed}");
            lab.json(&format!("{name}-{seed}-{kind}"), &line)
        };
        let keys = [
            "prm_score",
            "false_positive_rate",
            "false_negative_rate",
            "matched_false_positive_rate",
        ];
        let pairs = pick(&eval("pairs", "prm800k-pairs-test.jsonl")?, &["accuracy"])?;
        Ok([pairs, pick(&eval("steps", "prmbench-300.jsonl")?, &keys)?].concat())
    };
    let without = |part| format!("{PLAIN_PRISM} --set objective.{part}=None");
    let neither = without("look_ahead") + " --set objective.curriculum=None";
    let baseline = format!("{neither} --set objective.contrastive=false");
    measure("prism", &PLAIN_PRISM, 0)?;
    let columns = [
        "Method",
        "Pair accuracy",
        "PRMScore",
        "False positives",
        "False negatives",
        "False positives at 90% recall",
    ];
    table(
        &columns,
        &[
            ("Cross-entropy", &*baseline),
            ("Neither", &*neither),
            ("No look-ahead", &*without("look_ahead")),
        ],
        &SEEDS,
        measure,
    )?;
    // Each seed draws other look-ahead steps, whose vectors would take as long again.
    println!();
    table(
        &columns,
        &[("No curriculum", &*without("curriculum")), ("PRISM", PLAIN_PRISM)],
        &[0],
        measure,
    )
}
