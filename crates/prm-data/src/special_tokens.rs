//! The tokens that end or pad a reply, in text that was decoded with its special tokens.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::pattern::pattern;

const END: &str = r"<\|(?:endoftext|end_of_text|im_end|eot_id|eom_id|end|return|eos)\|>|</s>|<eos>|<end_of_turn>|<｜end▁of▁sentence｜>";
const PAD: &str = r"<pad>|\[PAD\]|<\|[a-z_]*pad[a-z_]*\|>|<｜▁?pad▁?｜>";
/// Any token of the usual shapes.
pub const ANY: &str = r"<\|[a-z0-9_]+\|>|<｜[^｜\s]+｜>|</?s>|<(?:bos|eos|pad|end_of_turn)>";

/// For each family, what opens the user's turn and what opens the assistant's: ChatML, Llama 3,
/// Llama 2 and Mistral, Gemma, DeepSeek, Phi and Zephyr, and gpt-oss.
pub const TURNS: [[&str; 2]; 7] = [
    ["<|im_start|>user", "<|im_start|>assistant"],
    ["<|start_header_id|>user<|end_header_id|>", "<|start_header_id|>assistant<|end_header_id|>"],
    ["[INST]", "[/INST]"],
    ["<start_of_turn>user", "<start_of_turn>model"],
    ["<｜User｜>", "<｜Assistant｜>"],
    ["<|user|>", "<|assistant|>"],
    ["<|start|>user", "<|start|>assistant"],
];

static ENDS: LazyLock<Regex> = LazyLock::new(|| pattern(END));
static LEADING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"^(?:\s*(?:{END}|{PAD}))+")));
static TRAILING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?:(?:{END}|{PAD})\s*)+$")));
/// Text that begins with a turn of the prompt.
static PROMPT: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^\s*(?:(?:{ANY}|<start_of_turn>)\s*)+(?:system|user)")));

/// `text` without the pad and end tokens at either end.
pub fn unpadded(text: &str) -> &str {
    let text = &text[LEADING.find(text).map_or(0, |padding| padding.end())..];
    &text[..TRAILING.find(text).map_or(text.len(), |padding| padding.start())]
}

/// Where the reply lies. It ends at its end token: a model that is not stopped there goes on to
/// make up another question.
pub fn reply(text: &str) -> Range<usize> {
    let mut start = LEADING.find(text).map_or(0, |padding| padding.end());
    if PROMPT.is_match(&text[start..]) {
        start =
            TURNS.iter().filter_map(|[_, assistant]| text.rfind(assistant)).fold(start, usize::max);
    }
    let mut turn = start;
    for end in ENDS.find_iter(text).skip_while(|end| end.start() < start) {
        let (said, next) = (&text[turn..end.start()], text[end.end()..].trim_start());
        let speaks_again = TURNS.iter().any(|[_, assistant]| next.starts_with(assistant));
        if !speaks_again && !said.contains("<tool_call>") {
            return start..end.start();
        }
        turn = end.end();
    }
    start..text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_padding_at_the_ends_is_removed() {
        assert_eq!(unpadded("<pad></s> a</s>b <|im_end|>\n<|finetune_right_pad_id|>"), " a</s>b ");
        assert_eq!(unpadded("<|begin_of_thought|>a\n"), "<|begin_of_thought|>a\n");
        assert_eq!(unpadded("<eos><eos>"), "");
    }
}
