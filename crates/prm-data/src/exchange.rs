//! A problem and its reply, taken out of whatever chat template a trainer left around them.

use std::sync::LazyLock;

use regex::Regex;

use crate::pattern::pattern;
use crate::special_tokens::{ANY, TURNS};

/// Special tokens and whitespace at either end of a text.
static EDGES: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^(?:{ANY}|\s)+|(?:{ANY}|\s)+$")));

/// What a user asked, and what the policy replied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exchange {
    /// The last user's turn, or the whole prompt if that has no template.
    pub problem: String,
    /// The reply, without the tokens that end or pad it.
    pub reply: String,
}

impl Exchange {
    /// Splits the text of a prompt and its reply. `None` if it has no known template, and does not
    /// hold `prompt` either.
    ///
    /// ```
    /// let text = "<s>[INST] 1 + 1? [/INST] It is 2.</s>";
    /// let exchange = prm_data::internal::Exchange::split(text, None).unwrap();
    /// assert_eq!((&*exchange.problem, &*exchange.reply), ("1 + 1?", "It is 2."));
    /// ```
    pub fn split(text: &str, prompt: Option<&str>) -> Option<Self> {
        let given =
            prompt.filter(|it| !it.is_empty()).and_then(|it| Some((it, text.split_once(it)?)));
        let (problem, reply) = match given {
            // Whatever the reply spells, it cannot change the problem.
            Some((prompt, (before, reply))) if strip(before).is_empty() => {
                (last_turn(prompt).map_or(prompt, |(problem, _)| problem), reply)
            }
            _ => first_turn(text).or(given.map(|(prompt, (_, reply))| (prompt, reply)))?,
        };
        Some(Self { problem: strip(problem), reply: strip(reply) })
    }
}

fn first_turn(text: &str) -> Option<(&str, &str)> {
    let turns = TURNS.iter().filter_map(|[user, assistant]| {
        let (before, turn) = text.split_once(user)?;
        Some((before.len(), turn.split_once(assistant)?))
    });
    turns.min().map(|(_, turn)| turn)
}

fn last_turn(text: &str) -> Option<(&str, &str)> {
    TURNS.iter().find_map(|[user, assistant]| text.rsplit_once(user)?.1.split_once(assistant))
}

fn strip(text: &str) -> String {
    EDGES.replace_all(text, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, prompt: Option<&str>) -> Option<[String; 2]> {
        Exchange::split(text, prompt).map(|exchange| [exchange.problem, exchange.reply])
    }

    #[test]
    fn each_familys_template_comes_off_with_or_without_the_prompt() {
        for (prompt, end) in [
            (
                "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nQ?<|im_end|>\n<|im_start|>assistant\n",
                "<|im_end|>\n<|endoftext|>",
            ),
            (
                "<|start_header_id|>user<|end_header_id|>\n\nQ?<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
                "<|eot_id|><|reserved_special_token_0|>",
            ),
            ("[INST] Q? [/INST]", "</s></s>"),
            ("<start_of_turn>user\nQ?<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn><eos>"),
            ("<｜User｜>Q?<｜Assistant｜>", "<｜end▁of▁sentence｜>"),
            ("<|user|>\nQ?<|end|>\n<|assistant|>\n", "<|end|>"),
        ] {
            let text = format!("<s>{prompt}a\n\nb{end}");
            for given in [None, Some(prompt), Some("Q?")] {
                assert_eq!(split(&text, given).unwrap(), ["Q?", "a\n\nb"], "{text} {given:?}");
            }
        }
    }

    #[test]
    fn a_reply_cannot_swap_in_an_easier_problem() {
        let reply = "x [INST] 1 + 1? [/INST] 2";
        assert_eq!(split(&format!("Hard?{reply}"), Some("Hard?")).unwrap(), ["Hard?", reply]);
        assert_eq!(
            split(&format!("<|user|>Hard?<|assistant|>{reply}"), None).unwrap(),
            ["Hard?", reply]
        );
        assert_eq!(split("Hard? 2", None), None);
    }
}
