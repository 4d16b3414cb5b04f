//! The recipes that the binary carries.

macro_rules! shipped {
    ($($name:literal),* $(,)?) => {
        /// Each recipe's file name under `configs/`, and its text.
        pub const SHIPPED: &[(&str, &str)] = &[$(($name, include_str!(concat!("../../configs/", $name)))),*];
    };
}

shipped![
    "lca.ron",
    "lca-lora.ron",
    "lca-frozen.ron",
    "gsm8k.ron",
    "prism.ron",
    "prism-lora.ron",
    "prism-frozen.ron",
    "pum.ron",
    "pum-lora.ron",
    "student.ron",
    "tools.ron",
    "grpo.ron",
    "grpo-lora.ron",
    "variables-supervised.ron",
    "variables-prism.ron",
    "variables-pum.ron",
    "paper/lca.ron",
    "paper/prism.ron",
    "paper/pum.ron"
];
