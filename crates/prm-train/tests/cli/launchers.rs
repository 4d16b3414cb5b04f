//! Runs under real launchers, which must be installed: pass `-- --ignored launchers`.

use std::process::Child;

use crate::distributed::{Job, SHARDED, assert_succeed};
use crate::objectives::other_objectives;
use crate::scratch::{Scratch, assert_close, text};

const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe -n";
const OF_MPIRUN: &str = if cfg!(feature = "mpi") { "mpi" } else { "socket" };

fn start(scratch: &Scratch, launcher: &str, flags: &str) -> Child {
    let mut command = scratch.command_under(
        &Vec::from_iter(launcher.split(' ')),
        &format!("train --recipe tiny.ron {flags}"),
    );
    command.env("MASTER_ADDR", Job::new(scratch).address.to_string()).env("RAYON_NUM_THREADS", "1");
    command.spawn().unwrap()
}

fn train_as_one_process_does(launcher: &str, transport: &str) {
    let others =
        other_objectives().into_iter().filter(|it| it.contains("Prism") || it.contains("Grpo"));
    for objective in others.chain([String::new()]) {
        let (scratch, flags) = (Scratch::new(), format!("{objective} --set training.updates=4"));
        scratch.train("one", &flags);
        for (index, (size, how)) in itertools::iproduct!([2, 4], ["", SHARDED]).enumerate() {
            let job = start(
                &scratch,
                &format!("{launcher} {size}"),
                &format!("{flags} {how} --out {index}"),
            );
            assert!(assert_succeed(vec![job])[0].contains(&format!("gradients go by {transport}")));
            assert_close(&scratch.losses(&index.to_string()), &scratch.losses("one"), 1e-5);
        }
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn under_torchrun() {
    train_as_one_process_does(
        "torchrun --standalone --local-addr 127.0.0.1 --no-python --nproc-per-node",
        "socket",
    );
}

#[test]
#[ignore = "needs Open MPI"]
fn under_mpirun() {
    train_as_one_process_does(MPIRUN, OF_MPIRUN);
}

/// Each rank says its process id. It fails a little late, or mpirun would kill the others first.
#[test]
#[ignore = "needs Open MPI"]
fn under_mpirun_a_rank_that_dies_or_hangs_stops_the_others() {
    for (signal, expected) in [("-KILL", "rank 1 has stopped"), ("-STOP", "has not answered in 8s")]
    {
        let scratch = Scratch::new();
        scratch.write(
            "rank.sh",
            "\"$@\" & echo $! > $OMPI_COMM_WORLD_RANK.pid; wait $! || { sleep 2; exit 1; }",
        );
        let flags = format!("--out run --deadline 8 --set training.updates=1000000 {SHARDED}");
        let mut job = start(&scratch, &format!("{MPIRUN} 2 sh rank.sh"), &flags);
        scratch.wait_for("run", 3, &mut job);
        let victim = text(&scratch.read("1.pid"));
        std::process::Command::new("kill").args([signal, victim.trim()]).status().unwrap();
        let output = job.wait_with_output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains(expected), "{output:?}");
    }
}
