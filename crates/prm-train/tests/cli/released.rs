//! What was written against version 0.1.0 goes on working: its recipes, keys, paths and examples.

#![allow(deprecated)]

use std::path::Path;

use prm_train::objective::{Imitate, Method};
use prm_train::recipe::Activations;
use prm_train::{Membership, Recipe, TrainOptions};

use crate::scratch::{Scratch, fixture};

/// Each recipe, with flags in the old spelling that make it short and need no download.
fn recipes() -> Vec<(&'static str, String)> {
    let local = |data: &str| {
        format!("--backbone fixtures/llama --data samples/{data}.jsonl --set data.exclude=[]")
    };
    let generated =
        |data: &str| format!("--set {data}.generated=24 --set {data}.validation_size=4");
    let stage = |index| {
        let training = format!("stages.{index}.training");
        format!("--set {training}.updates=2 --set {training}.batch_size=4 ")
    };
    let trained =
        |index| format!("{}{} ", stage(index), generated(&format!("stages.{index}.data")));
    let sampling = "--set sampling.max_new_tokens=4";
    let task = format!("{} {sampling}", generated("data"));
    let gains = |index| {
        format!(
            "--set stages.{index}.data.generated=2 --set stages.{index}.labelling.rollouts=2 --set stages.{index}.labelling.truncated=Wrong"
        )
    };
    let students: String = (0..4).map(trained).collect();
    let pairs = format!("{} {}", stage(0), local("prm800k"));
    vec![
        ("lca", task.clone()),
        ("student", task.clone()),
        ("prism", format!("{task} {}", stage(0))),
        (
            "pum",
            format!(
                "{students} {} {sampling} --set data.train=[\"gains\",\"pairs.jsonl\"]",
                gains(4)
            ),
        ),
        (
            "grpo",
            format!(
                "{} {} {} {task} --set stages.2.data.train=[\"gains\",\"pairs.jsonl\"] --set objective.group=2",
                trained(0),
                gains(1),
                stage(2)
            ),
        ),
        ("lca-lora", local("pools")),
        ("lca-frozen", local("pools")),
        ("paper/lca", format!("{} --set training.activations=Recompute", local("pools"))),
        ("prism-lora", pairs.clone()),
        ("prism-frozen", format!("{pairs} --siblings")),
        ("paper/prism", pairs),
        ("pum-lora", local("gains")),
        ("paper/pum", local("gains")),
        (
            "grpo-lora",
            format!(
                "--backbone fixtures/chat --data samples/problems.jsonl {sampling} --set objective.reuse=2"
            ),
        ),
    ]
}

#[test]
fn its_recipes_run() {
    for (name, flags) in recipes() {
        let (scratch, file) = (Scratch::new(), format!("stored/1/recipes/{name}.ron"));
        let [old, new] = [&fixture(&file), Path::new(name)].map(|path| {
            // These keys change memory, and no result.
            let is_of_memory = |line: &&str| {
                line.contains("micro_batch_tokens") || line.contains("shard_optimizer")
            };
            let recipe = format!("{:#?}", Recipe::load(path).unwrap());
            recipe.lines().filter(|line| !is_of_memory(line)).collect::<String>()
        });
        let is_same = old == new;
        // These two were tuned again for the generator that gives nothing away.
        assert_eq!(is_same, !["lca", "prism"].contains(&name), "{name}");

        // Students that have had two updates give no pairs.
        scratch.write("pairs.jsonl", r#"{"problem": "1", "chosen": ["2"], "rejected": ["3"]}"#);
        let short = "--max-updates 1 --set training.batch_size=2 --set optimizer.rate=0.001";
        scratch.run(&format!("train --recipe fixtures/{file} --out run {short} {flags}"));
        assert_eq!(scratch.losses("run").len(), 1, "{name}");
    }
}

#[test]
fn its_keys_fields_and_paths_are_todays() {
    let old = "(objective: Imitate(only_right: true), optimizer: (rate: 2, clip: 3), training: (activations: Recompute))";
    let new = "(objective: Sft(only_right: true), optimizer: (learning_rate: 2, max_grad_norm: 3), \
        training: (gradient_checkpointing: true))";
    let [old, new] = [old, new].map(|text| Recipe::parse(text, "recipe").unwrap());

    let (mut by_fields, mut imitate) = (Recipe::default(), Imitate::default());
    (imitate.only_right, by_fields.training.activations) = (true, Activations::Recompute);
    (by_fields.optimizer.rate, by_fields.optimizer.clip) = (2.0, Some(3.0));
    by_fields.objective = Method::Imitate(imitate);

    let mut by_set = Recipe::default();
    let assignments = "objective=Imitate objective.Imitate.only_right=true optimizer.rate=2 \
        optimizer.clip=3 training.activations=Recompute";
    assignments.split(' ').for_each(|assignment| by_set.set(assignment).unwrap());
    assert_eq!([&old, &by_fields, &by_set], [&new; 3]);

    let mut options = TrainOptions::default();
    options.membership = Some(Membership::new(0, 1, "localhost"));
    let benchmark: prm_train::eval::Benchmark = prm_train::evaluate::Benchmark::default();
    assert!(benchmark.check(prm_train::evaluate::Kind::Outcome).is_err());
}

/// They take the default device, and `cargo test` builds them unless it is told to build less.
#[test]
#[cfg(not(any(feature = "wgpu", feature = "cuda")))]
fn its_examples_run_unchanged() {
    let scratch = Scratch::new();
    let run = |name: &str, arguments: &[&str]| {
        let [then, now] = ["stored/1/examples", "../../../../examples"]
            .map(|folder| std::fs::read(fixture(folder).join(name).with_extension("rs")).unwrap());
        assert!(then == now, "examples/{name}.rs stands for a user's program, and must not change");
        let program = Path::new(env!("CARGO_BIN_EXE_prm")).with_file_name("examples").join(name);
        let mut command = std::process::Command::new(program);
        let output = command.args(arguments).current_dir(scratch.path("")).output();
        crate::scratch::text(&output.expect("the examples are built").stdout)
    };
    // A file of that name comes before the shipped recipe.
    scratch.write(
        "lca.ron",
        "(model: (backbone: Random(layers: 1, width: 4, heads: 1, mlp_width: 4), tuning: Full), \
        data: (task: (max_steps: 2), generated: 9, validation_size: 9), \
        training: (batch_size: 1, checkpoint_every: 9999))",
    );
    assert!(run("custom_objective", &[]).starts_with("first-error F1: "));
    assert_eq!(scratch.losses("runs/brier").len(), 2000);
    assert!(run("score", &["runs/brier"]).contains("first error"));
}
