use serde_json::json;

use super::fixtures::*;
use super::*;
use crate::{Format, Neutral};

const GOOD: &str = r#"{"problem": "p", "steps": ["a"]}"#;
const BAD: &str = r#"{"problem": "p", "steps": ["a", "b"], "labels": [true]}"#;

#[test]
fn a_bad_row_is_named_with_its_cause_and_the_way_out() {
    assert_eq!(
        refusal(open(format!("{GOOD}\n{BAD}"), json!({}))),
        "stdin, line 2: 2 steps but 1 label\n  \
         fix the row, or pass --skip-invalid to drop and count such rows"
    );
}

#[test]
fn bad_rows_can_be_dropped_and_counted() {
    let reader = open(format!("{BAD}\n{GOOD}\nwords"), json!({"skip_invalid": true}));
    let expected = "dropped 2 invalid rows (the first: stdin, line 1: 2 steps but 1 label)";
    assert_eq!(notes(reader), [expected]);
}

#[test]
fn dropping_every_row_is_an_error() {
    let message = refusal(open(BAD, json!({"skip_invalid": true})));
    assert!(message.contains("nothing is left of 1 row") && message.contains("1 label"));
}

#[test]
fn a_missing_file_is_named_on_opening() {
    let error = Reader::open("no-such.jsonl".as_ref(), &ReadOptions::default()).err().unwrap();
    assert!(error.to_string().starts_with("no-such.jsonl: "));
}

#[test]
fn names_are_parsed_and_listed() {
    for name in Format::NAMES {
        assert_eq!(name.parse::<Format>().unwrap().to_string(), *name);
    }
    let error = "maybe".parse::<Neutral>().unwrap_err();
    assert_eq!(error.to_string(), "`maybe` is not one of: good, bad, unlabelled");
}

const TO_GRADE: &str = r#"
    {"problem": "p", "solution": "\\boxed{4}", "answer": 4.0}
    {"problem": "p", "solution": "\\boxed{5}", "answer": "4"}
    {"problem": "p", "solution": "\\boxed{5}", "answer": "4", "correct": true}
    {"problem": "p", "solution": "I give up", "answer": "4"}
    {"problem": "p", "solution": "I give up", "answer": "4", "labels": [false]}"#;

#[test]
fn grading_fills_in_only_what_is_missing() {
    let verdicts = |grading| {
        let mut solutions = open(TO_GRADE, json!({})).solutions(grading);
        let verdicts: Vec<_> = solutions.by_ref().map(|s| s.unwrap().correct).collect();
        (json!(verdicts), solutions.tally().dropped.get(&Dropped::Undecided).copied())
    };
    assert_eq!(verdicts(Grading::Off), (json!([null, null, true, null, null]), None));
    assert_eq!(verdicts(Grading::Keep), (json!([true, false, true, null, null]), None));
    assert_eq!(verdicts(Grading::Drop), (json!([true, false, true]), Some(2)));
}

#[test]
fn a_dataset_keeps_each_kind_and_the_undecided_that_have_labels() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, TO_GRADE).unwrap();
    let mut dataset = Dataset::default();
    let tally = dataset.read(file.path(), &ReadOptions::default()).unwrap();
    assert_eq!(tally.dropped[&Dropped::Undecided], 1);
    for name in ["pools.jsonl", "pairs.jsonl", "gains.jsonl"] {
        dataset.read(&sample(name), &ReadOptions::default()).unwrap();
    }
    assert_eq!([dataset.solutions.len(), dataset.pairs.len(), dataset.gains.len()], [8, 2, 1]);
    assert!(dataset.read(&sample("problems.jsonl"), &ReadOptions::default()).is_err());
}

#[test]
fn answers_are_joined_by_problem_before_id() {
    let answers = json!({"answers": sample("problems.jsonl")});
    let rows = r#"{"id": "jars", "problem": "solve 2x+3=11", "solution": "x = 4"}"#;
    assert_eq!(column(open(rows, answers.clone()), "answer"), json!(["$4$"]));
    let rows = r#"{"id": "jars", "problem": "Another", "solution": "31"}"#;
    assert!(refusal(open(rows, answers)).contains("has no row for the problem `Another`"));
}

#[test]
fn an_answers_file_may_be_the_requests_or_bare_ids_but_not_ambiguous() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let answers = r#"
        {"custom_id": "r", "body": {"messages": [{"role": "user", "content": "Q"}]}, "answer": 1}
        {"id": 7, "answer": 2}
        {"problem": "Alike", "answer": "Add.\n#### 5"}
        {"problem": "Alike", "answer": "What is the sum? Add.\n#### 5"}
        {"problem": "Twice", "answer": 3}
        {"problem": "twice", "answer": 4}"#;
    std::fs::write(&file, answers).unwrap();
    let read = |rows: &str| open(rows, json!({"answers": file.path()}));
    let batch = r#"{"custom_id": "r", "response": {"choices": [{"text": "1"}]}}"#;
    let joined =
        json!([{"id": "r", "problem": "Q", "steps": ["1"], "answer": "1", "correct": true}]);
    assert_eq!(written(read(batch)), joined);
    let by_id = read(r#"{"id": "7", "problem": "p", "solution": "s"}"#);
    assert_eq!(column(by_id, "answer"), json!(["2"]));
    assert_eq!(column(read(r#"{"problem": "Alike", "solution": "5"}"#), "correct"), json!([true]));
    assert!(refusal(read(r#"{"problem": "Twice", "solution": "s"}"#)).contains("disagree"));
}

#[test]
fn thinking_is_not_graded_even_after_converting() {
    for (text, gold, correct) in [
        (r"<think>Maybe \boxed{4}.</think>No, the answer is 5.", 4, json!(false)),
        ("<think>The answer is 4.\n\nOr not.</think>So she has 5 apples.", 5, json!(true)),
        ("The answer is 4.</think>So she has 5 apples.", 5, json!(true)),
        (r"<think>Maybe \boxed{4}.", 4, json!(null)),
    ] {
        for (field, value) in [("solution", json!(text)), ("completions", json!([text]))] {
            let row = json!({"problem": "p", field: value, "answer": gold}).to_string();
            assert_eq!(column(open(&*row, json!({})), "correct"), json!([correct]), "{text}");
            let solution = open(row, json!({})).solutions(Grading::Off).next().unwrap().unwrap();
            let converted = open(json!(solution).to_string(), json!({}));
            assert_eq!(column(converted, "correct"), json!([correct]), "{text}");
        }
    }
}

#[test]
fn reasoning_that_a_server_returns_apart_is_not_graded() {
    let message = json!({"reasoning_content": r"\boxed{4}", "content": "It is 5."});
    let thought = json!({"type": "reasoning", "content": [{"text": r"\boxed{4}"}]});
    let output = json!([thought, {"content": [{"text": "It is 5."}]}]);
    for body in [json!({"choices": [{"message": message}]}), json!({"output": output})] {
        let row = json!({"custom_id": "a", "problem": "p", "answer": 5, "response": body});
        let read = &written(open(row.to_string(), json!({})))[0];
        assert_eq!((&read["reasoning_steps"], &read["correct"]), (&json!(1), &json!(true)));
    }
}

#[test]
fn a_prompt_is_not_joined_to_its_worked_example() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, r#"{"id": 0, "problem": "What is 3+3?", "answer": 6}"#).unwrap();
    for (field, value) in
        [("outputs", json!(["6"])), ("response", json!("6")), ("responses", json!(["6"]))]
    {
        let read = |prompt: &str| {
            let row = json!({"id": 0, "prompt": prompt, field: value});
            open(row.to_string(), json!({"answers": file.path()}))
        };
        let last = "Q: What is 5+5?\nA: 10\n\nQ: What is 3+3?\nThink step by step.\nA:";
        assert_eq!(column(read(last), "problem"), json!(["What is 3+3?"]));
        assert!(notes(read(last)).is_empty());
        let first = "Q: What is 3+3?\nA: 6\n\nQ: What is 5+5?\nA:";
        assert!(refusal(read(first)).contains("has no row for the problem"));
        let unlabelled = notes(read("What is 3+3?\n6\n\nWhat is 5+5?\n"));
        assert!(unlabelled[0].starts_with("joined 1 prompt with a number or a question"));
    }
}
