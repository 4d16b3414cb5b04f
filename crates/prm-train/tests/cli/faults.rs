//! Kills at random moments, a disk that takes no more, and input without end.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Instant;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use crate::resume::assert_same_run;
use crate::scratch::{Scratch, assert_close, assert_fails, text};

/// Runs `line` into `unbroken`. Then runs it into `killed`, with 20 kills on the way.
fn kill_at_random(scratch: &Scratch, line: &str) {
    let started = Instant::now();
    scratch.run(&format!("{line} --out unbroken"));
    let (whole, mut rng) = (started.elapsed(), ChaCha8Rng::seed_from_u64(0));
    let line = format!("{line} --out killed --resume");
    for _ in 0..20 {
        let mut child = scratch.command_under(&["env"], &line).spawn().unwrap();
        std::thread::sleep(whole.mul_f64(rng.random_range(0.0..0.2)));
        child.kill().unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(matches!(output.status.code(), None | Some(0)), "{}", text(&output.stderr));
    }
    scratch.run(&line);
}

#[test]
fn training_killed_at_random_moments_loses_nothing() {
    let scratch = Scratch::new();
    let flags = "--set training.updates=60 --set training.checkpoint_every=1";
    kill_at_random(&scratch, &format!("train --recipe tiny.ron {flags}"));
    assert_same_run(&scratch, "killed", "unbroken");
}

#[test]
fn labelling_killed_at_random_moments_loses_nothing() {
    let scratch = Scratch::new();
    scratch.write(
        "rows.jsonl",
        scratch.run("data generate --count 12 --set max_steps=2 --set max_value=2").0,
    );
    let flags = "--policy fixtures/stored/1/policy --rollouts 2 --max-new-tokens 30 --batch 2";
    kill_at_random(&scratch, &format!("label gain --data rows.jsonl {flags}"));
    assert!(!scratch.rows("killed").is_empty());
    assert_eq!(scratch.rows("killed"), scratch.rows("unbroken"));
    assert_eq!(scratch.rows("killed.rollouts").len(), scratch.rows("unbroken.rollouts").len());
}

/// A limit on the size of files fails a write part of the way through, as a full disk does.
#[test]
fn a_write_that_fails_keeps_the_last_checkpoint() {
    let scratch = Scratch::new();
    scratch.train("unbroken", "");
    scratch.train("run", "--max-updates 2");
    let limited = ["sh", "-c", r#"trap '' XFSZ; ulimit -f 16; exec "$@""#, "sh"];
    let resume = "train --recipe tiny.ron --out run --resume";
    assert_fails(scratch.command_under(&limited, resume).spawn().unwrap(), "File too large");
    assert!(scratch.run(resume).1.contains("resuming after update 2"));
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn an_endless_line_is_refused_before_it_is_all_read() {
    for opening in [r#"{"problem": ""#, r#"[{"problem": ""#, "problem,solution\np,"] {
        let scratch = Scratch::new();
        let mut command = scratch.command_under(&["env"], "data inspect -");
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, megabyte) = (child.stdin.take().unwrap(), vec![b'a'; 1 << 20]);
        stdin.write_all(opening.as_bytes()).unwrap();
        let taken = (0..1000).take_while(|_| stdin.write_all(&megabyte).is_ok()).count();
        drop(stdin);
        assert_fails(child, "limit of 32 MiB");
        assert!(taken < 100, "{taken}");
    }
}

#[test]
fn deep_nesting_is_refused_in_a_row_and_is_no_right_answer() {
    let (scratch, depth) = (Scratch::new(), 100_000);
    let nested =
        |open: &str, close: &str| format!("{}4{}", open.repeat(depth), close.repeat(depth));
    scratch.write("deep.jsonl", nested(r#"{"a":"#, "}"));
    scratch.fails("data inspect deep.jsonl", 1, &["deep.jsonl", "nest"]);
    let solution = format!(r"\boxed{{5 + {}}}", nested("{", "}"));
    let row = json!({"problem": "p", "solution": solution, "answer": "4"});
    scratch.write_rows("boxed.jsonl", &[row]);
    assert_ne!(scratch.json("data grade boxed.jsonl")[0]["verdict"], "correct");
}

fn zero_4_kib(scratch: &Scratch, file: &str) {
    let mut bytes = scratch.read(file);
    let end = bytes.len() - 100;
    bytes[end - 4096..end].fill(0);
    scratch.write(file, bytes);
}

#[test]
fn zeros_inside_a_checkpoint_or_a_model_do_not_pass() {
    let scratch = Scratch::new();
    let resume = "train --recipe tiny.ron --out run --resume";
    scratch.train("unbroken", "");
    scratch.train("run", "--max-updates 4");
    zero_4_kib(&scratch, "run/checkpoints/update-00000004/parameters.safetensors");
    scratch.fails(resume, 1, &["is damaged", "delete", "update-00000004"]);
    std::fs::remove_dir_all(scratch.path("run/checkpoints/update-00000004")).unwrap();
    scratch.run(resume);

    zero_4_kib(&scratch, "run/model/model.safetensors");
    scratch.fails("score --model run --input fixtures/solutions.jsonl", 1, &["is damaged"]);
    assert!(scratch.run(resume).1.contains("written again"));
    std::fs::remove_file(scratch.path("run/model/head.safetensors")).unwrap();
    assert!(scratch.run(resume).1.contains("written again"));
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
fn damaged_step_vectors_are_computed_again() {
    let scratch = Scratch::new();
    let flags = "--model fixtures/llama --input fixtures/solutions.jsonl --cache";
    let clean = scratch.logits(flags);
    let mut files = walkdir::WalkDir::new(scratch.path("cache")).into_iter().flatten();
    let file = files.find(|it| it.file_type().is_file()).unwrap();
    std::fs::write(file.path(), vec![0; file.metadata().unwrap().len() as usize]).unwrap();
    assert_close(&scratch.logits(flags), &clean, 1e-5);
}

#[test]
fn a_report_that_cannot_be_written_leaves_the_old_one() {
    let scratch = Scratch::new();
    scratch.train("run", "");
    let line = "report run --out report.html";
    scratch.run(line);
    let old = scratch.read("report.html");
    let limited = ["sh", "-c", r#"trap '' XFSZ; ulimit -f 4; exec "$@""#, "sh"];
    assert_fails(scratch.command_under(&limited, line).spawn().unwrap(), "File too large");
    assert!(scratch.read("report.html") == old);
}

#[test]
fn a_run_that_diverges_speaks_of_a_checkpoint_only_if_it_has_one() {
    let scratch = Scratch::new();
    let diverge = "train --recipe tiny.ron --set optimizer.learning_rate=1e30 --set training.checkpoint_every=99";
    assert!(!scratch.fails(diverge, 1, &["not finite"]).contains("checkpoint"));
}

const TWO_GIB: [&str; 4] = ["sh", "-c", r#"ulimit -v 2097152; exec "$@""#, "sh"];

#[test]
#[cfg(target_os = "linux")]
fn a_model_too_large_for_memory_gets_one_clear_error() {
    let mut scratch = Scratch::new();
    scratch.variables = vec![("RAYON_NUM_THREADS", "2".into())];
    let train =
        "train --recipe tiny.ron --set model.backbone.width=2048 --set model.backbone.mlp_width";
    scratch.fails(&format!("{train}=131072 --set model.backbone.layers=999"), 1, &["GB of memory"]);
    let limited = scratch
        .command_under(
            &TWO_GIB,
            &format!(
                "{train}=2 --set model.backbone.width=2 \
        --set model.backbone.heads=1 --set data.generated=1 --set objective=Steps \
        --set model.head=Transformer --set model.head.width=32768"
            ),
        )
        .spawn();
    assert_fails(limited.unwrap(), "out of memory");
}

/// With a copy of the prefix in each pair, each file would take over 2 GiB.
#[test]
#[cfg(target_os = "linux")]
fn a_long_row_and_many_siblings_make_their_pairs_in_little_memory() {
    let mut scratch = Scratch::new();
    scratch.variables = vec![("RAYON_NUM_THREADS", "2".into())];
    let steps = Vec::from_iter((0..1500).map(|n| format!("{n:04}{}", " x".repeat(1000))));
    scratch.write_rows(
        "long.jsonl",
        &[json!({"problem": "p", "steps": steps, "labels": vec![true; 1500]})],
    );
    let sibling = |n: usize| json!({"problem": "p".repeat(3000), "steps": [n.to_string()], "labels": [n < 1000]});
    scratch.write_rows("wide.jsonl", &Vec::from_iter((0..2000).map(sibling)));
    for file in ["long", "wide"] {
        let line = format!("data convert {file}.jsonl --to pairs --look-ahead");
        let mut child = scratch.command_under(&TWO_GIB, &line).spawn().unwrap();
        let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
        assert!(child.wait().unwrap().success() && first.unwrap().unwrap().contains("rejected"));
    }
}
