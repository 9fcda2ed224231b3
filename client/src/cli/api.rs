//! `hqt api`.

use super::error::{CliError, Exit, STOPPED};
use super::task_args::{RunArg, current_dir};
use crate::api::session::{self, EventError};
use crate::runtime::reach::{ReachError, Route, reach};
use crate::taskfile::spec::Defaults;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
}

impl From<EventError> for CliError {
    fn from(error: EventError) -> Self {
        match error {
            EventError::CutOff | EventError::EndsMissing => Self::Usage(error.to_string()),
            EventError::Run(error) => error.into(),
            EventError::Output(error) => error.into(),
        }
    }
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let defaults = Defaults::of_caller(current_dir()?, |_| true);
    let connection = match reach(&run, Route::Any) {
        Err(ReachError::NotLive(_)) => {
            session::serve_ended(&run, &defaults)?;
            return Ok(0);
        }
        reached => reached?.client.into_connection(),
    };
    let is_complete = session::serve(&run, connection, defaults)?;
    Ok(if is_complete { 0 } else { STOPPED })
}
