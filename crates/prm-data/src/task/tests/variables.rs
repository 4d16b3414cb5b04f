use std::collections::HashMap;

use super::*;
use crate::{Verdict, grade};

/// What is wrong with each step, worked out from the text alone.
fn faults(solution: &Solution) -> Vec<Option<&'static str>> {
    let words = solution.problem.split(' ').collect_vec();
    let modulus: i64 = words[1].trim_end_matches(':').parse().unwrap();
    let rules: HashMap<_, _> = words.iter().filter_map(|it| it.split_once('=')).collect();
    let mut known: HashMap<_, i64> =
        rules.iter().filter_map(|(name, it)| Some((*name, it.parse().ok()?))).collect();
    let mut faults = Vec::new();
    for step in &solution.steps {
        let (name, rule, source, input, _, _, result) =
            step.split([' ', '=']).collect_tuple().unwrap();
        let [change, input, result] =
            [&rule[1..], input, result].map(|it| it.parse::<i64>().unwrap());
        let (value, stated) =
            (known.get(source).copied(), rules[name][1..].parse::<i64>().unwrap());
        let checks = [
            (known.insert(name, result).is_some(), "redundant"),
            (source == name, "circular"),
            (change != stated && change == -stated, "operation"),
            (rules[name] != rule, "operand"),
            (value.is_none(), "early"),
            (value != Some(input), "value"),
            ((input + change).rem_euclid(modulus) != result, "result"),
        ];
        faults.push(checks.into_iter().find_map(|(holds, fault)| holds.then_some(fault)));
    }
    faults
}

#[test]
fn labels_follow_from_the_text_and_every_kind_of_error_occurs() {
    let usual = Task::of(TaskKind::Variables);
    let long =
        Task { max_steps: 20, max_value: 30, max_operand: 9, habit_rate: 0.2, ..usual.clone() };
    for task in [usual, long] {
        let (solutions, mut kinds) = (sample(&task, 2_000), HashSet::new());
        for solution in &solutions {
            let faults = faults(solution);
            let bad = solution.labels.iter().flatten().map(|label| *label == Some(0.0));
            assert!(bad.eq(faults.iter().map(Option::is_some)), "{solution:?}");
            let verdict = grade(&solution.answer_text(), solution.answer.as_ref().unwrap());
            assert_eq!(solution.correct, Some(verdict == Verdict::Correct), "{solution:?}");
            assert!(faults.iter().any(Option::is_some) || verdict == Verdict::Correct);
            assert!((task.min_steps..=task.max_steps).contains(&faults.len()));
            assert!(solution.problem.ends_with(&solution.steps.last().unwrap()[..1]));
            kinds.extend(faults.into_iter().flatten());
        }
        assert_eq!(kinds.len(), 7);
        let texts = solutions.iter().flat_map(|s| s.steps.iter().chain([&s.problem]));
        let used: HashSet<_> = texts.flat_map(|text| text.split(' ')).map(String::from).collect();
        assert!(used.is_subset(&task.words().into_iter().collect()));
    }
}

#[test]
fn right_solutions_come_in_several_orders_and_a_habit_can_outvote_them() {
    let task = Task { solutions_per_problem: 32, error_rate: 0.0, ..Task::of(TaskKind::Variables) };
    let share = |task: &Task, holds: fn(&[Solution]) -> bool| {
        sample(task, 6_400).chunks(32).filter(|pool| holds(pool)).count() / 2
    };
    assert!(share(&task, |pool| !pool.iter().map(|it| &it.steps).all_equal()) > 90);
    let vote_loses = |pool: &[Solution]| {
        let answers = pool.iter().map(|it| (it.answer_text().pop(), it.correct)).counts();
        answers.into_iter().max_by_key(|it| it.1).unwrap().0.1 == Some(false)
    };
    assert_eq!(share(&task, vote_loses), 0);
    assert!(share(&Task { habit_rate: 0.7, ..task }, vote_loses) > 15);
}
