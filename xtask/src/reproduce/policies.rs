//! Search, labellers and GRPO, on the built-in task.

use anyhow::Result;
use serde_json::json;

use super::lab::{Lab, SEEDS, pick, rows, table};
use super::rewards::{CEILING, FROM_BASE, base};

const SAMPLING: &str = "--temperature 1 --max-new-tokens 64 --batch 256";
/// Trained from other weights and data than any student or reward model. It solves about half.
const POLICY: &str = "policy-100";

/// Trains the models that the comparisons share, and writes the test problems.
fn prepare(lab: &Lab) -> Result<()> {
    base(lab)?;
    lab.train(
        "policy",
        100,
        "student.ron --set data.task.error_rate=0.55 --set data.generated=48000",
    )?;
    lab.compare("pum", 0, "pum.ron")?;
    lab.train("step-labels", 0, &format!("{FROM_BASE} --set {}", CEILING.1))?;
    problems(lab, "test.jsonl", "--split test --count 500")
}

/// Writes generated problems without their solutions.
fn problems(lab: &Lab, file: &str, flags: &str) -> Result<()> {
    let solutions = rows(&lab.prm(&format!("data generate --seed 7 {flags}"))?)?.into_iter();
    lab.write_rows(
        file,
        solutions.map(|row| json!({"problem": row["problem"], "answer": row["answer"]})),
    )
}

fn searched(lab: &Lab, strategy: &str, model: &str) -> Result<serde_json::Value> {
    let flags = format!("--model {model} --policy {POLICY} --data test.jsonl -n 16 {SAMPLING}");
    lab.json(&format!("{model}-{strategy}"), &format!("search {strategy} {flags}"))
}

pub fn search(lab: &Lab) -> Result<()> {
    prepare(lab)?;
    let paired = "--set data.task.solutions_per_problem=4 --set training.group_size=2";
    let models = [
        ("PUM", "pum", String::new()),
        ("LCA", "sws", "objective.pooling=Sws".into()),
        (
            "PRISM",
            "prism",
            format!(
                "objective=Prism --set objective.anchor=0.5 {paired} \
            --set data.generated=8000 --set model.backbone.Pretrained=step-labels-0"
            ),
        ),
        ("PQM", "pqm", "objective=Pqm".into()),
        ("CRM", "crm", "objective=Crm".into()),
    ];
    let models = models.map(|(label, name, setting)| (label, (name, setting)));
    table(
        &["Reward model", "Best of 16", "Beam", "DVTS"],
        &models,
        &[0],
        |_, (name, setting), _| {
            if !setting.is_empty() {
                lab.compare(name, 0, &format!("{FROM_BASE} --set {setting}"))?;
            }
            let accuracy =
                |strategy| pick(&searched(lab, strategy, &format!("{name}-0"))?, &["accuracy"]);
            Ok([accuracy("best-of-n")?, accuracy("beam")?, accuracy("dvts")?].concat())
        },
    )?;
    let keys = ["mean_accuracy", "majority_vote", "pass_at_n"];
    let unguided = pick(&searched(lab, "best-of-n", "pum-0")?, &keys)?;
    println!("\nThe policy alone, by a majority of 16, and with any of 16 right: {unguided:.1?}");
    Ok(())
}

pub fn labellers(lab: &Lab) -> Result<()> {
    prepare(lab)?;
    lab.train(
        "completer",
        200,
        "student.ron --backbone base-0 --set data.task.error_rate=0.2 \
        --set data.generated=6400 --set optimizer.learning_rate=0.001",
    )?;
    problems(lab, "train.jsonl", "--count 2000")?;
    std::fs::write(
        lab.folder.join("labelled.jsonl"),
        lab.prm("data generate --seed 7 --split test --count 1000")?,
    )?;
    let methods = [
        ("LCA on outcomes", ("outcome --samples 8", "Lca")),
        ("Math-Shepherd hard", ("monte-carlo --samples 8", "Steps")),
        ("Math-Shepherd soft", ("monte-carlo --samples 8 --soft", "Steps")),
        ("OmegaPRM", ("omega --searches 4", "Steps")),
        ("SCAN", ("scan --confidence-rollouts 32", "Steps")),
    ];
    let columns =
        ["Labels", "Solutions, thousands", "Tokens, millions", "First-error F1", "Best of 16"];
    table(&columns, &methods, &[0], |name, (labeller, objective), _| {
        let flags =
            format!("--data train.jsonl --policy completer-200 --out {name}.jsonl --resume");
        let spent = lab.json(name, &format!("label {labeller} {flags} {SAMPLING}"))?;
        lab.compare(
            name,
            0,
            &format!("{FROM_BASE} --data {name}.jsonl --set objective={objective}"),
        )?;
        let eval = format!("eval first-error --data labelled.jsonl --model {name}-0");
        let spent = pick(&spent, &["records", "tokens"])?;
        let f1 = pick(&lab.json(&format!("{name}-f1"), &eval)?, &["f1"])?;
        let accuracy = pick(&searched(lab, "best-of-n", &format!("{name}-0"))?, &["accuracy"])?;
        Ok([vec![spent[0] / 1e3, spent[1] / 1e6], f1, accuracy].concat())
    })
}

fn rewards(lab: &Lab, prefix: &str, data: &str) -> Result<()> {
    let steps_alone = "--set objective.outcome_weight=0 --set objective.reward_model";
    let rewards = [
        ("Outcome", "--set objective.reward_model=None".into()),
        ("Outcome and PUM", "--set objective.reward_model=pum-0".into()),
        ("PUM", format!("{steps_alone}=pum-0")),
        ("Step labels summed", format!("{steps_alone}=step-labels-0 --set objective.credit=Sum")),
        ("Step labels min form", format!("{steps_alone}=step-labels-0 --set objective.credit=Min")),
    ];
    table(
        &["Reward", "Accuracy", "Answer tokens"],
        &rewards,
        &SEEDS,
        |name, reward: &String, seed| {
            let flags = format!("grpo.ron --backbone {POLICY} {data} {reward}");
            pick(
                &lab.compare(&format!("{prefix}-{name}"), seed, &flags)?,
                &["accuracy", "answer_tokens"],
            )
        },
    )?;
    let before = &lab.read_rows(&format!("{prefix}-outcome-0.json"))?[0]["before"];
    println!("\nBefore training: {:.1?}", pick(before, &["accuracy", "answer_tokens"])?);
    Ok(())
}

pub fn grpo(lab: &Lab) -> Result<()> {
    prepare(lab).and_then(|()| rewards(lab, "grpo", ""))
}

/// The policy solves every problem of its own lengths now and then, so these are longer.
pub fn unsolved(lab: &Lab) -> Result<()> {
    prepare(lab)?;
    for (split, count) in [("train", 2000), ("test", 1000)] {
        let task = "--set min_steps=7 --set max_steps=8";
        problems(lab, "long.jsonl", &format!("--split {split} --count {count} {task}"))?;
        let flags = format!("--model pum-0 --policy {POLICY} --data long.jsonl -n 16 {SAMPLING}");
        let tries = format!("tries-{split}");
        lab.json(&tries, &format!("search best-of-n {flags} --out {tries}.jsonl --resume"))?;
        let never = lab.read_rows(&format!("{tries}.jsonl"))?.into_iter().filter(|found| {
            let others = found["candidates"].as_array().into_iter().flatten();
            others.chain([found]).all(|candidate| candidate["correct"] == false)
        });
        let never = never.map(|row| json!({"problem": row["problem"], "answer": row["answer"]}));
        lab.write_rows(&format!("unsolved-{split}.jsonl"), never)?;
    }
    rewards(lab, "unsolved", "--data unsolved-train.jsonl --eval-data unsolved-test.jsonl")
}
