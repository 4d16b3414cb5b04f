//! Stopping a run in every way, and going on to the weights of an unbroken one.

use std::process::{Child, Command, Stdio};

use crate::objectives::{PAIRED, WARM_UP};
use crate::scratch::{Scratch, text};

pub const LONG: &str = "--set training.updates=150 --set training.checkpoint_every=7";

#[track_caller]
pub fn assert_same_run(scratch: &Scratch, a: &str, b: &str) {
    let steps = |run: &str| {
        let lines = scratch.rows(&format!("{run}/metrics.jsonl"));
        lines
            .iter()
            .map(|line| format!("{} {} {}", line["update"], line["loss"], line["rate"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(steps(a), steps(b));
    for file in ["model.safetensors", "head.safetensors"] {
        assert!(
            scratch.read(&format!("{a}/model/{file}"))
                == scratch.read(&format!("{b}/model/{file}"))
        );
    }
}

/// Starts the long run, and waits until it has logged so many updates.
fn start(scratch: &Scratch, updates: usize) -> Child {
    let line = format!("train --recipe tiny.ron --out run --resume {LONG}");
    let mut child =
        scratch.command(&line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    scratch.wait_for("run", updates, &mut child);
    child
}

pub fn signal(child: &Child, name: &str) {
    assert!(Command::new("kill").args([name, &child.id().to_string()]).status().unwrap().success());
}

#[test]
fn a_run_killed_and_interrupted_ends_as_an_unbroken_one() {
    let scratch = Scratch::new();
    scratch.train("unbroken", LONG);
    for (name, updates) in [("-KILL", 3), ("-KILL", 14), ("-TERM", 30), ("-KILL", 45), ("-INT", 60)]
    {
        let child = start(&scratch, updates);
        signal(&child, name);
        let output = child.wait_with_output().unwrap();
        if name != "-KILL" {
            assert!(output.status.code() == Some(1) && text(&output.stderr).contains("--resume"));
            let last = scratch.losses("run").len();
            assert!(scratch.path(&format!("run/checkpoints/update-{last:08}")).is_dir());
        }
    }
    scratch.train("run", &format!("{LONG} --resume"));
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn two_runs_cannot_share_a_folder() {
    let scratch = Scratch::new();
    let mut child = start(&scratch, 1);
    signal(&child, "-STOP");
    let second =
        scratch.command(&format!("train --recipe tiny.ron --out run --resume {LONG}")).output();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(text(&second.unwrap().stderr).contains("another run is using this"));
}

#[test]
fn a_stop_at_an_epochs_end_or_inside_a_curriculum_stage_skips_no_row() {
    let prism = format!("{PAIRED} {WARM_UP} --set objective=Prism --set objective.curriculum=3");
    for flags in ["--set data.generated=10", "--set objective.pooling=Attention", &prism] {
        let scratch = Scratch::new();
        scratch.train("unbroken", flags);
        assert_eq!(scratch.train("run", &format!("{flags} --max-updates 3"))["updates"], 3);
        scratch.run("train --recipe run/recipe.ron --resume");
        assert_same_run(&scratch, "run", "unbroken");
    }
}

#[test]
fn a_resume_with_other_validation_labels_is_refused() {
    let scratch = Scratch::new();
    let label = |correct: bool| {
        scratch.write_rows(
            "eval.jsonl",
            &[serde_json::json!({"problem": "p", "steps": ["a"], "correct": correct})],
        );
    };
    label(true);
    scratch.train("run", "--eval-data eval.jsonl --max-updates 2");
    label(false);
    let resume = "train --recipe tiny.ron --out run --eval-data eval.jsonl --resume";
    scratch.fails(resume, 1, &["labelling of the validation data has changed"]);
    label(true);
    scratch.run(resume);
}

#[test]
fn a_resume_with_another_recipe_other_data_or_a_cut_checkpoint_is_refused() {
    let scratch = Scratch::new();
    let generate = |seed| {
        scratch
            .write("rows.jsonl", scratch.run(&format!("data generate --count 20 --seed {seed}")).0)
    };
    generate(1);
    scratch.train("run", "--data rows.jsonl --max-updates 4");
    let resume = "train --recipe tiny.ron --out run --resume --data rows.jsonl";

    scratch.fails(
        &format!("{resume} --set optimizer.learning_rate=0.5"),
        1,
        &["optimizer.learning_rate is 0.5, and was 0.01"],
    );
    generate(2);
    scratch.fails(resume, 1, &["training data has changed"]);
    generate(1);
    scratch.write("other.jsonl", scratch.run("data generate --count 9").0);
    let recipe = scratch.read("run/recipe.ron");
    scratch.fails(&resume.replace("rows", "other"), 1, &["training data has changed"]);
    assert_eq!(scratch.read("run/recipe.ron"), recipe);
    let file = "run/checkpoints/update-00000004/first_moments.safetensors";
    scratch.write(file, &scratch.read(file)[..999]);
    scratch.fails(resume, 1, &["damaged", "delete", "update-00000004"]);

    std::fs::remove_dir_all(scratch.path("run/checkpoints/update-00000004")).unwrap();
    scratch.run(resume);
    scratch.train("unbroken", "--data rows.jsonl");
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn a_finished_run_is_left_as_it_is_even_without_its_checkpoints() {
    let scratch = Scratch::new();
    scratch.train("run", "");
    scratch.train("unbroken", "");
    std::fs::remove_dir_all(scratch.path("run/checkpoints")).unwrap();
    assert_eq!(scratch.train("run", "--resume --max-updates 1")["updates"], 6);
    let other = "train --recipe tiny.ron --out run --resume --eval-data fixtures/solutions.jsonl";
    scratch.fails(other, 1, &["validation data has changed"]);
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn a_finished_stage_does_not_hide_another_backbone() {
    let scratch = Scratch::new();
    scratch.train("run", &format!("{WARM_UP} --backbone fixtures/llama --max-updates 1"));
    let line =
        format!("train --recipe tiny.ron --out run --resume {WARM_UP} --backbone fixtures/qwen3");
    scratch.fails(&line, 1, &["backbone has changed"]);
}

#[test]
fn an_unfinished_run_is_not_taken_for_a_finished_one() {
    let scratch = Scratch::new();
    let (_, warnings) = scratch.run("train --recipe tiny.ron --out run --max-updates 2 --resume");
    assert!(warnings.contains("no run to resume"), "{warnings}");
    let score = |model| format!("score --input samples/solutions.jsonl --model {model}");
    assert!(!scratch.run(&score("run")).1.contains("unfinished"));

    // A resume removes the summary before its first update.
    std::fs::remove_file(scratch.path("run/summary.json")).unwrap();
    for model in ["run", "run/model"] {
        assert!(scratch.run(&score(model)).1.contains("the model of an earlier stop"));
    }
    std::fs::remove_dir_all(scratch.path("run/model")).unwrap();
    scratch.fails(&score("run"), 1, &["no model yet", "run/recipe.ron --resume"]);
}
