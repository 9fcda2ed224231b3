//! The arguments on the plugstack line. The plugin needs only one; `hqt` checks and applies the others.

use slurm_spank::{SpankError, SpankHandle};

pub struct Site {
    pub settings: Vec<String>,
}

impl Site {
    pub fn of(spank: &SpankHandle) -> Result<Self, SpankError> {
        Ok(Self {
            settings: spank
                .plugin_argv()?
                .into_iter()
                .map(str::to_owned)
                .collect(),
        })
    }

    /// Without `hqt=PATH`, it is looked for on the user's `PATH`.
    pub fn program(&self) -> &str {
        self.settings
            .iter()
            .rev()
            .find_map(|setting| setting.strip_prefix("hqt="))
            .unwrap_or("hqt")
    }
}
