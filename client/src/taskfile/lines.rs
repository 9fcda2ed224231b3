//! The plain format: a bash command on each line, and `#HQ` lines that open groups.

use bstr::ByteSlice;
use hqt_core::task::Command;

use super::builder::Builder;
use super::commands::{self, after_marker, with_continuations};
use super::diagnostic::{Diagnostic, TaskFileError};
use super::option_block::OptionBlock;
use super::pitfalls::{self, Pitfall};
use super::scopes::DraftStep;
use super::script::{Role, Script};
use super::text::{MAX_COMMAND, TextLines};

const OPTIONS_WITHOUT_COMMAND: &str = "these #HQ options have no command below them; they hold \
    for the commands that follow, so move them up";
const LATE_SBATCH: &str = "#SBATCH lines below the first command are ignored, as in a batch script";
const FOREIGN_DIRECTIVE: &str =
    "this is taken for a comment. If it is another tool's directive, write its marker in capitals";
const STEP_WITHOUT_COMMAND: &str =
    "this line only changes its shell, and has no command below it, so it is left out";

const ARRAY_OUTPUT: &str = "this file gets only the run's own messages, and %a means nothing in it. \
    For a file for each task, write `#HQ --stdout=logs/{#}.out`";
const NO_SOURCE_FILE: &str = "bash does not read a task file itself, so this does not name it. \
    $HQ_SUBMIT_DIR is the folder where the run was started";
const RACING_FOLDER: &str = "lines run side by side, so this folder may not be there yet when the next starts. \
    Have each node make it first: --node-setup='mkdir -p FOLDER'";
const APOSTROPHE: &str = "the ' in this line opens a quote, so the lines up to the next ' are part of \
    this task, and no tasks themselves. For an apostrophe, write \\'";

struct Reader<'a> {
    text: &'a mut TextLines,
    builder: &'a mut Builder,
    script: Script,
    /// The options and the steps that no command has followed yet.
    block: Option<OptionBlock>,
    steps: Vec<DraftStep>,
    first_late_sbatch: Option<u32>,
    first_foreign_directive: Option<u32>,
    /// The line of the last task, if that only makes a folder.
    last_mkdir: Option<u32>,
    first_racing_mkdir: Option<u32>,
    first_apostrophe: Option<u32>,
}

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut reader = Reader {
        text,
        builder,
        script: Script::default(),
        block: None,
        steps: Vec::new(),
        first_late_sbatch: None,
        first_foreign_directive: None,
        last_mkdir: None,
        first_racing_mkdir: None,
        first_apostrophe: None,
    };
    while let Some(first) = reader.text.next(MAX_COMMAND)? {
        let number = reader.text.number;
        let line = with_continuations(reader.text, first)?;
        if line.starts_with(b"#") {
            reader.take_comment(&line, number)?;
        } else if !line.is_empty() {
            reader.take_command(line, number)?;
        }
    }
    reader.finish()
}

impl Reader<'_> {
    fn mistake(&self, message: &str, number: u32) -> Diagnostic {
        Diagnostic::new(&self.text.name, message).on_line(number)
    }

    fn note(&mut self, message: &str, number: u32) {
        let note = self.mistake(message, number).to_string();
        self.builder.notes.push(note);
    }

    fn take_comment(&mut self, line: &[u8], number: u32) -> Result<(), Diagnostic> {
        if let Some(words) = after_marker(line, "#HQ") {
            let block = self
                .block
                .get_or_insert_with(|| OptionBlock::starting_on(number));
            if let Err(error) = block.add(words, number, &mut self.builder.value_files) {
                return Err(self
                    .mistake(&error.message, number)
                    .showing(line, &error.culprit));
            }
        } else if let Some(words) = after_marker(line, "#SBATCH") {
            if self.builder.has_lines() {
                self.first_late_sbatch.get_or_insert(number);
            } else {
                if pitfalls::names_array_output(words) {
                    self.note(ARRAY_OUTPUT, number);
                }
                self.builder.sbatch_lines.push(words.into());
            }
        } else if let Some(pitfall) = pitfalls::in_comment(line) {
            return Err(self.mistake(pitfall.advice(), number).showing(line, b""));
        } else if pitfalls::is_lower_case_directive(line) {
            self.first_foreign_directive.get_or_insert(number);
        }
        Ok(())
    }

    fn take_command(&mut self, mut command: Vec<u8>, number: u32) -> Result<(), TaskFileError> {
        if let Some(pitfall) = pitfalls::in_first_line(&command) {
            return Err(self
                .mistake(pitfall.advice(), number)
                .showing(&command, b"")
                .into());
        }
        let mut effects = match self.script.effects_of_call(&command) {
            Some(effects) => effects,
            None => commands::complete(self.text, &mut command, number)?,
        };
        if self.text.number > number && pitfalls::goes_on_after_apostrophe(&command) {
            self.first_apostrophe.get_or_insert(number);
        }
        self.script.add_bare_reads(&command, &mut effects);
        if effects.ends_in_background {
            let mistake = self.mistake(Pitfall::Background.advice(), number);
            return Err(mistake.showing(&command, b"").into());
        }
        match self.script.role_of(&command, &effects, self.text)? {
            Role::Step if effects.reads.iter().any(|name| name == "BASH_SOURCE") => {
                let mistake = self.mistake(NO_SOURCE_FILE, number);
                return Err(mistake.showing(&command, b"BASH_SOURCE").into());
            }
            Role::Step => self.steps.push(DraftStep {
                line: number,
                text: command.into(),
                effects,
                is_below_command: self.script.has_products,
            }),
            Role::Task(note) => {
                if let Some(note) = note {
                    self.note(note, number);
                }
                self.push_task(command, number)?;
            }
        }
        Ok(())
    }

    fn push_task(&mut self, command: Vec<u8>, number: u32) -> Result<(), TaskFileError> {
        let is_mkdir = command.starts_with(b"mkdir ") && command.find_byteset(";&|").is_none();
        let waits = self
            .block
            .as_ref()
            .is_some_and(|it| !it.options.after.is_empty());
        if !is_mkdir && !waits {
            self.first_racing_mkdir = self.first_racing_mkdir.or(self.last_mkdir);
        }
        self.last_mkdir = is_mkdir.then_some(number);
        if let Some(block) = self.block.take() {
            self.builder.open(block.options, block.first_line);
        }
        for step in self.steps.drain(..) {
            self.builder.push_step(step);
        }
        if let Some(name) = pitfalls::unset_by_launcher(&command)
            && !self.builder.is_set(name)
        {
            let mistake = self.mistake(Pitfall::Launcher.advice(), number);
            return Err(mistake.showing(&command, name.as_bytes()).into());
        }
        self.builder.push(number, Command::Shell(command.into()))
    }

    fn finish(mut self) -> Result<(), TaskFileError> {
        // Such a line may have been written for the file that it leaves.
        for step in std::mem::take(&mut self.steps) {
            if step.effects.leaves_traces {
                self.push_task(step.text.into(), step.line)?;
            } else {
                self.steps.push(step);
            }
        }
        if let Some(step) = self.steps.first() {
            self.note(STEP_WITHOUT_COMMAND, step.line);
        }
        if let Some(number) = self.first_racing_mkdir {
            self.note(RACING_FOLDER, number);
        }
        if let Some(number) = self.first_apostrophe {
            self.note(APOSTROPHE, number);
        }
        if let Some(number) = self.first_late_sbatch {
            self.note(LATE_SBATCH, number);
        }
        if let Some(number) = self.first_foreign_directive {
            self.note(FOREIGN_DIRECTIVE, number);
        }
        match &self.block {
            Some(block) if !block.is_empty() => Err(self
                .mistake(OPTIONS_WITHOUT_COMMAND, block.first_line)
                .into()),
            _ => Ok(()),
        }
    }
}
