//! The symbols that Slurm looks for.
//!
//! `SPANK_PLUGIN!` would export every hook. Where a plugin has a prolog or an epilog, even an empty
//! one, slurmd starts a process for it with every job, and drains the node if that fails.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};

use slurm_spank::spank_sys::spank_t;
use slurm_spank::{Context, Plugin, SLURM_VERSION_NUMBER, SpankHandle, spank_log_error};

use crate::site::Site;
use crate::{Outcome, handover, options, step};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 3] = *b"hq\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "plugin_version")]
static VERSION: c_uint = SLURM_VERSION_NUMBER;

#[derive(Default)]
struct Stateless;

// SAFETY: the trait asks that the plugin be usable from any of Slurm's threads, and it has no state.
unsafe impl Plugin for Stateless {}

/// Whether this is srun, sbatch or salloc, and not one of the daemons.
fn is_client(spank: &SpankHandle) -> bool {
    matches!(spank.context(), Ok(Context::Local | Context::Allocator))
}

/// Runs a hook so that neither an error nor a panic gets past it, and tells Slurm that all is well.
fn run_harmlessly(
    spank: spank_t,
    count: c_int,
    arguments: *const *const c_char,
    hook: fn(&mut SpankHandle) -> Outcome,
) -> c_int {
    slurm_spank::spank_callback_with_globals::<Stateless, _>(|_, options, _| {
        let mut spank = slurm_spank::init_spank_handle(spank, count, arguments, options);
        let run = || {
            // The tests' way to a panic. Release builds do not have it.
            debug_assert!(!Site::of(&spank)?.settings.contains(&"panic".to_owned()));
            hook(&mut spank)
        };
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => spank_log_error!("hq-tasks: {error}"),
            Err(_) => spank_log_error!("hq-tasks: the plugin failed, and is left out of this job"),
        }
        Ok(())
    });
    0
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_init(
    spank: spank_t,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    run_harmlessly(spank, count, arguments, |spank| {
        if is_client(spank) {
            options::register(spank)?;
            handover::before_options()?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_init_post_opt(
    spank: spank_t,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    run_harmlessly(spank, count, arguments, |spank| {
        if is_client(spank) {
            handover::after_options(spank)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn slurm_spank_user_init(
    spank: spank_t,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    run_harmlessly(spank, count, arguments, |spank| step::describe(spank))
}
