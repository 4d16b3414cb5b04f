//! Models and data sets from a stand-in for the Hub, on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};

use itertools::Itertools;
use serde_json::json;

use crate::parity::expected;
use crate::scratch::{Scratch, assert_close, fixture};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves one repository, `owner/name`, to whoever has the token.
struct StandIn {
    downloads: Receiver<String>,
    /// While it is set, weights break off half way.
    is_flaky: Arc<AtomicBool>,
}

impl StandIn {
    fn serve(files: BTreeMap<String, Vec<u8>>, scratch: &mut Scratch) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        scratch.variables = vec![
            ("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
            ("HF_HUB_OFFLINE", "0".into()),
            ("HF_TOKEN", "secret".into()),
        ];
        let (downloads, receiver) = channel();
        let is_flaky = Arc::new(AtomicBool::new(false));
        let breaks = is_flaky.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request = lines.take_while(|line| !line.is_empty()).join("\n");
                let Some((method, url)) = request.split(' ').next_tuple() else { continue };
                let file = url.split_once(&format!("/resolve/{COMMIT}/")).map(|(_, file)| file);
                let (status, body) = match file {
                    _ if !request.contains("Bearer secret") => (401, Vec::new()),
                    _ if !url.contains("/owner/name") => (404, Vec::new()),
                    Some(file) => (200, files[file].clone()),
                    None => (200, describe(url, &files).into_bytes()),
                };
                let (tag, length) = (file.unwrap_or("none").replace('/', "-"), body.len());
                let head = format!(
                    "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n\
                     ETag: {tag}\r\nX-Repo-Commit: {COMMIT}\r\n\r\n"
                );
                _ = stream.write_all(head.as_bytes());
                if method == "GET" {
                    file.into_iter().for_each(|file| downloads.send(file.to_owned()).unwrap());
                    let is_cut = breaks.load(Ordering::Relaxed) && url.ends_with(".safetensors");
                    _ = stream.write_all(&body[..if is_cut { length / 2 } else { length }]);
                }
            }
        });
        Self { downloads: receiver, is_flaky }
    }

    fn downloads(&self) -> Vec<String> {
        self.downloads.try_iter().sorted().collect()
    }
}

fn describe(url: &str, files: &BTreeMap<String, Vec<u8>>) -> String {
    let entry = |(path, bytes): (_, &Vec<u8>)| json!({"type": "file", "oid": "0", "size": bytes.len(), "path": path});
    let repository = json!({"id": "owner/name", "sha": COMMIT});
    if url.contains("/tree/") { files.iter().map(entry).collect() } else { repository }.to_string()
}

fn files_of(model: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = std::fs::read_dir(fixture(model)).unwrap().flatten();
    entries
        .map(|it| (it.file_name().into_string().unwrap(), std::fs::read(it.path()).unwrap()))
        .collect()
}

#[test]
fn a_download_that_breaks_off_or_has_no_network_fails_clearly_and_spoils_nothing() {
    let mut scratch = Scratch::new();
    let hub = StandIn::serve(files_of("llama"), &mut scratch);
    let flags = "--model owner/name --input fixtures/solutions.jsonl";
    hub.is_flaky.store(true, Ordering::Relaxed);
    scratch.fails(&format!("score {flags}"), 1, &["owner/name", "check the network"]);
    hub.is_flaky.store(false, Ordering::Relaxed);
    assert_close(&scratch.logits(flags), &expected("llama", "step_logits"), 1e-5);

    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    scratch.variables.push(("HF_ENDPOINT", format!("http://{closed}")));
    assert!(scratch.run(&format!("score {flags}")).1.contains("the files in the cache are used"));
    scratch.fails(&format!("score {}", flags.replace("name", "other")), 1, &["check the network"]);
}

#[test]
fn a_sharded_model_is_downloaded_once_pinned_and_then_works_offline() {
    let mut scratch = Scratch::new();
    let mut files = files_of("qwen2");
    let needed: Vec<_> = files.keys().cloned().collect();
    files.insert("onnx/model.onnx".into(), vec![0]);
    let hub = StandIn::serve(files, &mut scratch);

    let flags = "--model owner/name --input fixtures/solutions.jsonl";
    assert_close(&scratch.logits(flags), &expected("qwen2", "step_logits"), 1e-5);
    assert_eq!(hub.downloads(), needed);
    scratch.train(
        "run",
        "--backbone owner/name --data fixtures/solutions.jsonl --set model.tuning=Lora",
    );
    assert!(hub.downloads().is_empty());
    let base = &scratch.rows("run/model/prm.json")[0]["base"];
    assert_eq!((&base["model"], &base["revision"]), (&json!("owner/name"), &json!(COMMIT)));
    scratch.fails(
        "score --model owner/other --input fixtures/solutions.jsonl",
        1,
        &["owner/other", "HF_TOKEN"],
    );

    scratch.variables.push(("HF_HUB_OFFLINE", "1".into()));
    scratch.variables.push(("HF_TOKEN", "expired".into()));
    scratch.logits(flags);
    scratch.logits("--model run/model --input fixtures/solutions.jsonl");
    scratch.fails(
        "score --model owner/other --input fixtures/solutions.jsonl",
        1,
        &["HF_HUB_OFFLINE"],
    );
}

#[test]
fn a_data_set_is_read_whole_or_by_path() {
    let mut scratch = Scratch::new();
    let rows =
        |count| format!("{}\n", json!({"problem": "p", "steps": ["a"]})).repeat(count).into_bytes();
    let files = [
        ("README.md", b"# Card".to_vec()),
        ("test.jsonl", rows(4)),
        ("train/0.jsonl", rows(1)),
        ("train/1.jsonl", rows(2)),
    ];
    let hub =
        StandIn::serve(files.map(|(name, bytes)| (name.to_owned(), bytes)).into(), &mut scratch);
    let solutions = |path| {
        scratch.json(&format!("data inspect hf://datasets/owner/name{path} --json"))[0]["solutions"]
            .clone()
    };

    assert_eq!(solutions("/train"), 3);
    assert_eq!(hub.downloads(), ["train/0.jsonl", "train/1.jsonl"]);
    assert_eq!([solutions("/test.jsonl"), solutions("")], [4, 7]);
    scratch.fails("data inspect hf://datasets/owner/name/dev", 1, &["no such file"]);
    scratch.fails("data inspect hf://owner/name", 1, &["hf://datasets/OWNER/NAME"]);
}
