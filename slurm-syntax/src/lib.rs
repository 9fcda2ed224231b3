//! Pure: no clock, file, variable, thread, socket or process.
//!
//! How the options of srun and sbatch are written, and which variables stand for them.
//!
//! The tables cover Slurm 22.05 to 26.05, and a test holds them against the installed commands.
//! Other plugins add options, so a name that is not here is no error.

mod options;
mod variables;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Srun,
    Sbatch,
}

/// Where an option's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    None,
    /// It may have one, and only in the same word.
    Attached,
    /// In the same word, or else in the next.
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syntax {
    pub name: &'static str,
    pub letter: Option<u8>,
    pub value: Value,
}

/// A variable that a command reads in place of an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputVariable {
    pub name: &'static str,
    pub option: &'static str,
}

impl Syntax {
    /// Reads an entry such as `-H,--hold`, `--nice[=]` or `-t,--time=`.
    fn of(entry: &'static str) -> Self {
        let (short, long) = entry.split_once("--").unwrap_or_default();
        let (name, value) = if let Some(name) = long.strip_suffix("[=]") {
            (name, Value::Attached)
        } else if let Some(name) = long.strip_suffix('=') {
            (name, Value::Required)
        } else {
            (long, Value::None)
        };
        Self {
            name,
            letter: short.as_bytes().get(1).copied(),
            value,
        }
    }
}

impl Command {
    pub fn options(self) -> impl Iterator<Item = Syntax> {
        let own = match self {
            Self::Srun => options::SRUN,
            Self::Sbatch => options::SBATCH,
        };
        let entries = options::BOTH.split_whitespace();
        entries.chain(own.split_whitespace()).map(Syntax::of)
    }

    pub fn short_option(self, letter: u8) -> Option<Syntax> {
        self.options().find(|option| option.letter == Some(letter))
    }

    /// As in getopt, the start of a name will do if no other name starts so.
    pub fn long_option(self, given: &str) -> Option<Syntax> {
        let mut candidates: Vec<Syntax> = self.options().collect();
        candidates.retain(|option| option.name.starts_with(given));
        match candidates[..] {
            [only] => Some(only),
            _ => candidates.into_iter().find(|option| option.name == given),
        }
    }

    /// Of two variables for one option, the later counts.
    pub fn input_variables(self) -> impl Iterator<Item = InputVariable> {
        let table = match self {
            Self::Srun => variables::SRUN,
            Self::Sbatch => variables::SBATCH,
        };
        let pairs = table.split_whitespace().filter_map(|it| it.split_once('='));
        pairs.map(|(name, option)| InputVariable { name, option })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_is_not_taken_for_the_start_of_another() {
        let name = |given| Command::Srun.long_option(given).map(|option| option.name);
        assert_eq!(name("threads"), Some("threads"));
        assert_eq!(name("threads-"), Some("threads-per-core"));
        assert_eq!(name("thread"), None);
        assert_eq!(name("container-image"), None);
    }

    #[test]
    fn a_letter_can_differ_between_the_commands() {
        let value = |command: Command| command.short_option(b'W').unwrap().value;
        assert_eq!(value(Command::Srun), Value::Required);
        assert_eq!(value(Command::Sbatch), Value::None);
    }

    #[test]
    fn every_variable_stands_for_an_option_of_its_command() {
        for command in [Command::Srun, Command::Sbatch] {
            for variable in command.input_variables() {
                let option = command.long_option(variable.option);
                assert_eq!(option.map(|it| it.name), Some(variable.option));
            }
        }
    }
}
