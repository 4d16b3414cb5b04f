//! Kills at random moments, a disk that takes no more, and input without end.

use std::io::Write;
use std::process::Stdio;
use std::time::Instant;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::resume::assert_same_run;
use crate::scratch::{Scratch, assert_fails, text};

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
    let row = serde_json::json!({"problem": "p", "solution": solution, "answer": "4"});
    scratch.write_rows("boxed.jsonl", &[row]);
    assert_ne!(scratch.json("data grade boxed.jsonl")[0]["verdict"], "correct");
}
