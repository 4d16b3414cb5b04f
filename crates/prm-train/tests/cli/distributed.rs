//! Several processes on one run. Rank 0 listens on every interface, so each test has a network
//! namespace of its own. Not every machine allows those: pass `-- --include-ignored`.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use crate::objectives::{PAIRED, other_objectives};
use crate::resume::{LONG, assert_same_run, signal};
use crate::scratch::{Scratch, assert_close, assert_fails, text};

/// A process that holds a namespace open, with loopback alone in it.
struct Network(Child);

impl Network {
    fn new() -> Self {
        let mut holder = Command::new("unshare")
            .args(["--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        holder.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("a network namespace");
        Self(holder)
    }

    fn start(&self, scratch: &Scratch, [rank, size]: [usize; 2], flags: &str) -> Child {
        let holder = self.0.id().to_string();
        let enter = ["nsenter", "--user", "--net", "--preserve-credentials", "--target", &holder];
        (scratch.command_under(&enter, &format!("train --recipe tiny.ron {flags}")))
            .envs([("RANK", rank.to_string()), ("WORLD_SIZE", size.to_string())])
            .env("MASTER_ADDR", "127.0.0.1")
            .spawn()
            .unwrap()
    }

    #[track_caller]
    fn train(&self, scratch: &Scratch, size: usize, flags: &str) {
        let ranks = Vec::from_iter((0..size).map(|rank| self.start(scratch, [rank, size], flags)));
        for (rank, child) in ranks.into_iter().enumerate() {
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{flags}\n{}", text(&output.stderr));
            assert_eq!(output.stdout.is_empty(), rank > 0);
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs a network namespace"]
fn two_ranks_have_the_losses_of_one_with_every_kind_of_run() {
    let network = Network::new();
    let plain = ["--set objective=Steps", "--set model.tuning=Frozen"].map(String::from);
    for objective in plain.into_iter().chain(other_objectives()) {
        let scratch = Scratch::new();
        let flags = format!("{objective} --set training.updates=4 --set training.eval_every=2");
        scratch.train("one", &flags);
        network.train(&scratch, 2, &format!("{flags} --out two"));
        assert_close(&scratch.losses("two"), &scratch.losses("one"), 1e-5);
    }
}

/// With β₁ = 0 and no clipping, the first moment is the gradient. Five ranks outnumber the trees.
#[test]
#[ignore = "needs a network namespace"]
fn the_ranks_gradients_add_up_to_those_of_one() {
    let (scratch, network) = (Scratch::new(), Network::new());
    let flags = format!(
        "{PAIRED} --max-updates 1 --set training.batch_size=12 \
        --set optimizer.betas=[0,0.9] --set optimizer.max_grad_norm=None"
    );
    let gradient = |run: &str| {
        let file =
            scratch.read(&format!("{run}/checkpoints/update-00000001/first_moments.safetensors"));
        let header = 8 + u64::from_le_bytes(*file.first_chunk().unwrap()) as usize;
        Vec::from_iter(file[header..].as_chunks().0.iter().map(|&it| f32::from_le_bytes(it).into()))
    };
    scratch.train("1", &flags);
    assert!(gradient("1").iter().any(|value: &f64| value.abs() > 1e-2));
    for size in [2, 5] {
        network.train(&scratch, size, &format!("{flags} --out {size}"));
        assert_close(&gradient(&size.to_string()), &gradient("1"), 1e-5);
    }
}

/// A message goes in pieces of 8 MiB, and the gradients of these 2.4M parameters take two.
#[test]
#[ignore = "needs a network namespace"]
fn a_message_of_several_pieces_arrives_whole() {
    let (scratch, network) = (Scratch::new(), Network::new());
    let flags = "--set model.backbone.mlp_width=50000 --set training.updates=2 --set training.batch_size=2 \
        --set data.validation_size=0 --set optimizer.learning_rate=0.0001";
    scratch.train("one", flags);
    assert!(scratch.read("one/model/model.safetensors").len() > 9 << 20);
    network.train(&scratch, 2, &format!("{flags} --out two"));
    let one = scratch.losses_and_norms("one");
    assert_close(&scratch.losses_and_norms("two"), &one, 1e-4 * one[1].max(1.0));
}

#[test]
#[ignore = "needs a network namespace"]
fn when_a_rank_dies_or_hangs_the_other_stops_and_both_resume() {
    let (scratch, network) = (Scratch::new(), Network::new());
    network.train(&scratch, 2, &format!("{LONG} --out unbroken"));
    for (victim, name, updates, expected) in [
        (1, "-KILL", 10, "rank 1 has stopped"),
        (0, "-KILL", 30, "rank 0 has stopped"),
        (1, "-STOP", 50, "has not answered in 8s"),
    ] {
        let flags = format!("{LONG} --out run --resume --deadline 8");
        let mut ranks = Vec::from([0, 1].map(|rank| network.start(&scratch, [rank, 2], &flags)));
        let mut victim = ranks.remove(victim);
        scratch.wait_for("run", updates, &mut victim);
        signal(&victim, name);
        assert_fails(ranks.remove(0), expected);
        victim.kill().unwrap();
        victim.wait().unwrap();
    }
    network.train(&scratch, 2, &format!("{LONG} --out run --resume"));
    assert_same_run(&scratch, "run", "unbroken");
}

#[test]
#[ignore = "needs a network namespace"]
fn ranks_that_do_not_belong_together_are_told_why() {
    let (scratch, network) = (Scratch::new(), Network::new());
    for (out, place, flags, [leader_says, follower_says]) in [
        ("a", [1, 2], "--out a --seed 1", ["rank 1 has stopped", "seed is 1, and was 0"]),
        ("b", [1, 2], "--out elsewhere", ["rank 1 has stopped", "the same --out"]),
        ("c", [1, 3], "--out c", ["WORLD_SIZE is 3 at rank 1", "rank 0 has stopped"]),
    ] {
        let leader = network.start(&scratch, [0, 2], &format!("--out {out}"));
        assert_fails(network.start(&scratch, place, flags), follower_says);
        assert_fails(leader, leader_says);
    }
    assert_fails(network.start(&scratch, [1, 2], "--out d --deadline 1"), "has not answered");
    assert_fails(network.start(&scratch, [2, 2], "--out d"), "must be below 2");
    assert_fails(network.start(&scratch, [0, 2], ""), "pass --out");
}
