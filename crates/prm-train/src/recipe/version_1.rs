//! The defaults that a run of folder version 1 began with, and needs in order to resume.

use prm_data::TaskKind;
use prm_data::credit::Credit;

use super::{Data, Method, Recipe, Stage};

impl Recipe {
    /// Sets the keys that version 1 did not have to what it did.
    pub(crate) fn into_version_1(mut self) -> Self {
        let (mut all_data, mut methods) = (vec![&mut self.data], vec![&mut self.objective]);
        for stage in &mut self.stages {
            match stage {
                Stage::WarmUp { objective, .. } => methods.push(objective),
                Stage::Label { data, .. } => all_data.push(data),
                Stage::Train { data, objective, .. } => {
                    all_data.push(data);
                    methods.push(objective);
                }
            }
        }
        for Data { read, task, .. } in all_data {
            read.as_version_1 = true;
            task.iter_mut()
                .filter(|task| task.kind == TaskKind::Arithmetic)
                .for_each(|task| task.kind = TaskKind::ArithmeticV1);
        }
        for method in methods {
            match method {
                Method::Prism(prism) => {
                    (prism.replay, prism.drop_negative_margins) = (false, true);
                    (prism.look_ahead_ratio, prism.siblings_per_step) = (None, None);
                }
                Method::Grpo(grpo) if grpo.credit == Credit::Utility => {
                    grpo.credit = Credit::RawUtility;
                }
                _ => {}
            }
        }
        self
    }
}
