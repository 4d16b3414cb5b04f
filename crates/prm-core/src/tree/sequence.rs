//! What a model takes in.

/// A solution's token ids, and the positions at which the model is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Sequence {
    pub(crate) ids: Vec<u32>,
    pub(crate) reads: Vec<usize>,
}

impl Sequence {
    /// A policy's reply after its prompt, which must not be empty. It is read before each token of
    /// the reply.
    #[doc(hidden)]
    pub fn of_reply(prompt: &[u32], reply: &[u32]) -> Self {
        let reads = (prompt.len() - 1..).take(reply.len()).collect();
        Self { ids: [prompt, reply].concat(), reads }
    }

    /// A judge's prompts, one for each step, end to end after an id that stands for the problem.
    #[doc(hidden)]
    pub fn of_prompts(prompts: &[Vec<u32>]) -> Self {
        let mut all = Self { ids: vec![0], reads: vec![0] };
        for prompt in prompts {
            all.ids.extend(prompt);
            all.reads.push(all.ids.len() - 1);
        }
        all
    }

    /// The ids of each step, or each of those prompts.
    #[doc(hidden)]
    pub fn parts(&self) -> impl Iterator<Item = &[u32]> {
        self.reads.windows(2).map(|reads| &self.ids[reads[0] + 1..=reads[1]])
    }

    /// The token ids.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The positions that are read. For a reward model, the end of the problem, then the end of each step.
    pub fn reads(&self) -> &[usize] {
        &self.reads
    }

    /// How many steps there are.
    pub fn steps(&self) -> usize {
        self.reads.len() - 1
    }

    /// Keeps the whole steps that fit in `tokens`, or gives `None` if not even the first does.
    #[doc(hidden)]
    pub fn whole_steps_within(mut self, tokens: usize) -> Option<Self> {
        self.reads.retain(|&position| position < tokens);
        self.ids.truncate(self.reads.last()? + 1);
        (self.steps() > 0).then_some(self)
    }
}
