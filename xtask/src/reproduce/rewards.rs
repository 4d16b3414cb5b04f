//! The objectives, on the built-in task.

use anyhow::Result;
use rayon::prelude::*;

use super::lab::{Lab, SEEDS, pick, table};

/// Every reward model starts from one small language model, and gets the same budget.
pub const FROM_BASE: &str = "lca.ron --backbone base-0 --set data.generated=25600 \
    --set optimizer.learning_rate=0.0005 --set training.updates=800 --set training.eval_every=200";
const HARD: &str = "--set data.task.min_steps=6 --set data.task.max_steps=10 \
    --set data.task.max_errors=3 --set data.task.lucky_rate=0.2";
/// About one labelled step in twenty is bad.
const IMBALANCED: &str = "--set data.task.min_steps=6 --set data.task.max_steps=10 \
    --set data.task.error_rate=0.3 --set data.task.solutions_per_problem=4 \
    --set data.generated=8000 --set training.group_size=2 --set training.eval_every=None";

pub const OUTCOME_METHODS: [(&str, &str); 11] = [
    ("SWS", "objective.pooling=Sws"),
    ("Max", "objective.pooling=Max"),
    ("Mean", "objective.pooling=Mean"),
    ("Noisy-OR", "objective.pooling=NoisyOr"),
    ("Log-sum-exp", "objective.pooling=LogSumExp"),
    ("Instance", "objective.pooling=Instance"),
    ("Embedding", "objective.pooling=Embedding"),
    ("Attention", "objective.pooling=Attention"),
    ("Conjunctive", "objective.pooling=Conjunctive"),
    ("Outcome model", "objective=Outcome"),
    ("Uniform credit", "objective=UniformCredit"),
];
pub const CEILING: (&str, &str) = ("Step labels", "objective=Steps");

pub const PRISM_PARTS: [(&str, &str); 6] = [
    ("PRISM", "objective=Prism"),
    ("No look-ahead", "objective=Prism --set objective.look_ahead=None"),
    ("No curriculum", "objective=Prism --set objective.curriculum=None"),
    ("Neither", "objective=Prism --set objective.look_ahead=None --set objective.curriculum=None"),
    ("Cross-entropy for the contrastive loss", "objective=Prism --set objective.contrastive=false"),
    ("With an anchor of 0.5", "objective=Prism --set objective.anchor=0.5"),
];

pub fn base(lab: &Lab) -> Result<()> {
    lab.train("base", 0, "student.ron").map(drop)
}

fn first_errors(lab: &Lab, prefix: &str, task: &str, rows: &[(&str, &str)]) -> Result<()> {
    base(lab)?;
    table(&["Method", "First-error F1", "Outcome AUC"], rows, &SEEDS, |name, setting, seed| {
        let flags = format!("{FROM_BASE} {task} --set {setting}");
        pick(&lab.compare(&format!("{prefix}{name}"), seed, &flags)?, &["f1", "auc"])
    })
}

pub fn outcomes(lab: &Lab) -> Result<()> {
    first_errors(lab, "", "", &[&OUTCOME_METHODS[..], &[CEILING]].concat())
}

/// SWS, at 0.2, is among the outcome methods.
pub fn alpha(lab: &Lab) -> Result<()> {
    let rows = [
        ("0.05", "objective.alpha=0.05"),
        ("0.5", "objective.alpha=0.5"),
        ("2", "objective.alpha=2"),
    ];
    first_errors(lab, "alpha-", "", &rows)
}

pub fn hard(lab: &Lab) -> Result<()> {
    let leading = [0, 1, 3, 4, 10].map(|row| OUTCOME_METHODS[row]);
    first_errors(lab, "hard-", HARD, &[&leading[..], &[CEILING]].concat())
}

pub fn prism(lab: &Lab) -> Result<()> {
    base(lab)?;
    let warm_up =
        format!("{FROM_BASE} {IMBALANCED} --set objective=Steps --set training.updates=300");
    SEEDS.par_iter().try_for_each(|&seed| lab.train("warm-up", seed, &warm_up).map(drop))?;

    let columns = [
        "Method",
        "Pair accuracy",
        "False positives",
        "False negatives",
        "False positives at 90% recall",
        "First-error F1",
    ];
    let keys = [
        "accuracy",
        "false_positive_rate",
        "false_negative_rate",
        "matched_false_positive_rate",
        "f1",
    ];
    let rows = [&[("Cross-entropy on steps", CEILING.1)], &PRISM_PARTS[..]].concat();
    table(&columns, &rows, &SEEDS, |name, setting, seed| {
        let flags =
            format!("{warm_up} --set model.backbone.Pretrained=warm-up-{seed} --set {setting}");
        pick(&lab.compare(&format!("imbalanced-{name}"), seed, &flags)?, &keys)
    })
}
