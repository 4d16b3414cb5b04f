//! `prm data`.

mod convert;
mod generate;
mod grade;
mod inspect;

#[derive(clap::Subcommand)]
pub enum Command {
    Inspect(inspect::Args),
    Convert(convert::Args),
    Grade(grade::Args),
    Generate(generate::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Inspect(args) => args.run(),
            Self::Convert(args) => args.run(),
            Self::Grade(args) => args.run(),
            Self::Generate(args) => args.run(),
        }
    }
}
