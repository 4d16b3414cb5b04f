//! PRISM, search and GRPO on the `variables` task. Every figure is on its test split.

use anyhow::Result;
use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use super::lab::{Lab, SEEDS, pick, table};

/// The first PUM run makes what all the others start from.
const BASE: &str = "pum-0/stages/base";
const POLICY: &str = "pum-0/stages/policy";
const TEST: &str = "--task variables --split test";
const SAMPLING: &str = "--temperature 1 --max-new-tokens 40 --batch 256";
/// Solutions with the policy's habit among their errors, and no warm-up but for PRISM's.
const HABITS: &str = "--set data.task.habit_rate=0.4 --set data.task.lucky_rate=0.1 \
    --set data.task.error_rate=0.3 --set training.group_size=1 --set data.validation_size=500";
/// Each reward model's label, folder and objective.
const MODELS: [[&str; 3]; 5] = [
    ["PUM", "pum", ""],
    ["PRISM", "habits-prism", "Prism"],
    ["Step labels", "habits-steps", "Steps"],
    ["LCA", "habits-lca", "Lca"],
    ["Outcome model", "habits-outcome", "Outcome"],
];

fn prepare(lab: &Lab) -> Result<()> {
    lab.compare("pum", 0, "variables-pum.ron")?;
    let generate =
        format!("data generate --seed 7 {TEST} --count 8000 --set solutions_per_problem=4");
    lab.save("labelled.jsonl", &generate)?;
    lab.save("siblings.jsonl", "data convert labelled.jsonl --to pairs")?;
    lab.problems("problems-1000.jsonl", &format!("{TEST} --count 1000"))?;
    lab.problems("problems-300.jsonl", &format!("{TEST} --count 300"))
}

fn reward_models(lab: &Lab) -> Result<()> {
    prepare(lab)?;
    let jobs = iproduct!(MODELS, SEEDS).collect_vec().into_par_iter().with_max_len(1);
    jobs.try_for_each(|([_, name, objective], seed)| {
        let stages = if objective == "Prism" { "" } else { "--set stages=[]" };
        let flags = match (objective, seed) {
            ("", 0) => return Ok(()),
            ("", _) => format!("variables-pum.ron --backbone {BASE} --data pum-0/stages/gains.jsonl"),
            _ => format!(
                "variables-supervised.ron --backbone {BASE} {HABITS} {stages} --set objective={objective}"
            ),
        };
        lab.train(name, seed, &flags).map(drop)
    })
}

pub fn prism(lab: &Lab) -> Result<()> {
    prepare(lab)?;
    let rows = [
        ("Step labels", "variables-supervised.ron"),
        ("PRISM", "variables-prism.ron"),
        ("Cross-entropy on its pairs", "variables-prism.ron --set objective.contrastive=false"),
        ("No look-ahead", "variables-prism.ron --set objective.look_ahead=None"),
        ("No curriculum", "variables-prism.ron --set objective.curriculum=None"),
    ];
    let columns = ["Method", "Pair accuracy", "False positives at 90% recall", "First-error F1"];
    table(&columns, &rows, &SEEDS, |name, recipe, seed| {
        lab.compare(&format!("variables-{name}"), seed, &format!("{recipe} --backbone {BASE}"))?;
        let run = format!("variables-{name}-{seed}");
        Ok([
            lab.eval(&run, ["pairs", "siblings"], &["accuracy"])?,
            lab.eval(&run, ["steps", "labelled"], &["matched_false_positive_rate"])?,
            lab.eval(&run, ["first-error", "labelled"], &["f1"])?,
        ]
        .concat())
    })
}

pub fn search(lab: &Lab) -> Result<()> {
    reward_models(lab)?;
    let searched = |model: &str, seed, how: &str, keys: &[&str]| {
        let flags = format!("--model {model}-{seed} --policy {POLICY} --data problems-300.jsonl");
        let name = format!("{model}-{seed}-{}", how.replace(' ', ""));
        pick(&lab.json(&name, &format!("search {how} {flags} --seed {seed} {SAMPLING}"))?, keys)
    };
    let by_size = |model: &str, seed, key: &str| {
        let sizes =
            [4, 16, 64].map(|n| searched(model, seed, &format!("best-of-n -n {n}"), &[key]));
        sizes.into_iter().flatten_ok().collect::<Result<Vec<_>>>()
    };
    let rows = MODELS.map(|[label, name, _]| (label, name));
    let columns = ["Reward model", "Best of 4", "Best of 16", "Best of 64", "Guided decoding"];
    table(&columns, &rows, &SEEDS, |_, name, seed| {
        let guided = searched(name, seed, "beam -n 16 --width 1 --rounds 8", &["accuracy"])?;
        Ok([by_size(name, seed, "accuracy")?, guided].concat())
    })?;
    println!();
    let weighted =
        MODELS.map(|[label, name, _]| (format!("Weighted by {label}"), (name, "weighted_vote")));
    let unguided = [
        ("Majority vote", ("pum", "majority_vote")),
        ("The policy alone", ("pum", "mean_accuracy")),
        ("Any sample right", ("pum", "pass_at_n")),
    ];
    let rows = weighted.iter().map(|(label, row)| (&**label, *row)).chain(unguided).collect_vec();
    let columns = ["Vote", "N = 4", "N = 16", "N = 64"];
    table(&columns, &rows, &SEEDS, |_, (name, key), seed| by_size(name, seed, key))
}

pub fn grpo(lab: &Lab) -> Result<()> {
    reward_models(lab)?;
    let solved = |policy: &str| {
        let flags =
            format!("--model pum-0 --policy {policy} --data problems-1000.jsonl {SAMPLING}");
        let name = format!("{}-solved", policy.replace('/', "-"));
        pick(&lab.json(&name, &format!("search best-of-n -n 2 {flags}"))?, &["mean_accuracy"])
    };
    let rewards = [
        ("Outcome", ("", "")),
        ("PUM", ("pum", "")),
        ("PRISM", ("habits-prism", "--set objective.credit=Min")),
        ("LCA", ("habits-lca", "--set objective.credit=Min")),
    ];
    table(&["Reward", "Accuracy"], &rewards, &SEEDS, |name, (model, more), seed| {
        let reward = match *model {
            "" => "reward_model=None".into(),
            _ => format!("reward_model={model}-{seed} --set objective.outcome_weight=0"),
        };
        let flags = format!(
            "grpo.ron --backbone {POLICY} --set data.task={{\"kind\":\"Variables\"}} \
             --set sampling.max_new_tokens=40 --set training.updates=100 --set training.batch_size=48 \
             --set objective.kl_weight=0.15 --set objective.step_weight=1 --set objective.{reward} {more}"
        );
        lab.compare(&format!("grpo-{name}"), seed, &flags)?;
        solved(&format!("grpo-{name}-{seed}"))
    })?;
    println!("\nBefore training: {:.1?}", solved(POLICY)?);
    Ok(())
}
