//! The program that starts the proxies of one `srun`: Slurm's own srun, `mpiexec`, or none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::{path, path_bytes};
use hqt_executor::shell::environment::SET_ASIDE;
use hqt_executor::srun::messages::Grant;
use hqt_slurm_syntax::Command;
use tempfile::NamedTempFile;

use super::error::SrunError;
use super::proxy::Proxy;
use super::request::{self, Request};
use crate::slurm::options::usual_name;
use crate::slurm::{commands as slurm, programs};

/// The step holds nothing, since the ranks run on what the executors' step has. `--distribution` puts
/// each proxy on the node that its line of the host file names.
const STEP_OPTIONS: [&str; 7] = [
    "--overlap",
    "--overcommit",
    "--mem=0",
    "--gres=none",
    "--cpu-bind=none",
    "--distribution=arbitrary",
    "--wait=0",
];
/// Where the cluster's MpiDefault is kept, so that Slurm is asked once on each node.
const MPI_DEFAULT: &str = "mpi-default";

pub struct Launcher {
    pub words: Vec<BString>,
    pub variables: BTreeMap<OsString, OsString>,
    /// Removed when this is dropped.
    _host_file: Option<NamedTempFile>,
}

impl Launcher {
    /// `mpi` is the plugin that has been named, if any.
    pub fn step(
        job: JobId,
        request: &Request,
        grant: &Grant,
        mpi: Option<String>,
        proxy: Proxy,
    ) -> Result<Self, SrunError> {
        let folder = path(&grant.folder);
        let in_folder = |error| SrunError::File(folder.to_owned(), error);
        let mut host_file = NamedTempFile::new_in(folder).map_err(in_folder)?;
        for node in &request.nodes {
            let lines = format!("{}\n", node.node).repeat(node.ranks as usize);
            host_file.write_all(lines.as_bytes()).map_err(in_folder)?;
        }
        let mpi = match mpi {
            Some(named) => named,
            None if request.ranks() == 1 => "none".to_owned(),
            None => clusters_plugin(grant)?.ok_or(SrunError::NoPlugin)?,
        };
        let name = proxy
            .program
            .first()
            .map(|it| path(it.as_bytes()).file_name());

        let mut words = vec![path_bytes(&programs::find("srun"))];
        words.push(
            [
                b"--job-name=",
                name.flatten().unwrap_or_default().as_bytes(),
            ]
            .concat()
            .into(),
        );
        words.extend(STEP_OPTIONS.map(BString::from));
        words.push(format!("--kill-on-bad-exit={}", u8::from(!grant.ranks_may_save)).into());
        words.push(format!("--jobid={job}").into());
        words.push(format!("--ntasks={}", request.ranks()).into());
        words.push(format!("--mpi={mpi}").into());
        words.extend(request.others.words().map(|word| word.as_bytes().into()));

        let mut launcher = Self::of(
            words,
            Proxy {
                step: true,
                ..proxy
            },
            request,
        )?;
        launcher.set_sizes_aside();
        // srun would pass this one of the executors' step on, in place of the line's own umask.
        launcher.variables.remove(&OsString::from("SLURM_UMASK"));
        launcher
            .variables
            .insert("SLURM_HOSTFILE".into(), host_file.path().into());
        launcher._host_file = Some(host_file);
        Ok(launcher)
    }

    pub fn mpiexec(request: &Request, mpi: Option<&str>, proxy: Proxy) -> Result<Self, SrunError> {
        // Where both libraries are installed, `mpiexec` may be Open MPI's, which does not speak PMI-2.
        let name = if mpi == Some("pmi2") {
            "mpiexec.hydra"
        } else {
            "mpiexec"
        };
        let mpiexec = which::which(name)
            .or_else(|_| which::which("mpiexec"))
            .map_err(|_| SrunError::NoMpiexec)?;
        let words = vec![
            path_bytes(&mpiexec),
            "-n".into(),
            request.ranks().to_string().into(),
        ];
        let mut launcher = Self::of(words, proxy, request)?;
        for name in hqt_executor::shell::environment::OPEN_MPIS_SLOTS {
            launcher
                .variables
                .insert(name.into(), request.ranks().to_string().into());
        }
        Ok(launcher)
    }

    /// For ranks that need not find each other.
    pub fn none(request: &Request, proxy: Proxy) -> Result<Self, SrunError> {
        let all = Some(request.ranks());
        Self::of(Vec::new(), Proxy { all, ..proxy }, request)
    }

    fn of(mut words: Vec<BString>, proxy: Proxy, request: &Request) -> Result<Self, SrunError> {
        words.push(path_bytes(&std::env::current_exe()?));
        words.extend(proxy.words());
        let mut variables: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        if has_our_thread_count() {
            variables.remove(&OsString::from(THREADS));
        }
        variables.insert("SLURM_NTASKS".into(), request.ranks().to_string().into());
        Ok(Self {
            words,
            variables,
            _host_file: None,
        })
    }

    /// The variables that describe the job would size the step, and the ranks get them back.
    fn set_sizes_aside(&mut self) {
        let inputs = Command::Srun.input_variables();
        let sizes = inputs.filter(|it| request::is_the_tasks(usual_name(it.option)));
        for name in sizes.map(|it| it.name).chain(["SLURM_NNODES"]) {
            if let Some(value) = self.variables.remove(&OsString::from(name)) {
                self.variables
                    .insert(format!("{SET_ASIDE}{name}").into(), value);
            }
        }
    }
}

pub const THREADS: &str = "OMP_NUM_THREADS";

/// Whether `$OMP_NUM_THREADS` is just the task's number of CPUs, so that each rank's should be its own.
pub fn has_our_thread_count() -> bool {
    std::env::var_os(THREADS) == std::env::var_os("SLURM_CPUS_PER_TASK")
}

/// A batch script gets what it would get from Slurm, even where that is no plugin at all.
pub fn plugin_for_a_job(grant: &Grant) -> Result<Option<String>, SrunError> {
    if grant.job.is_none() && which::which("mpiexec").is_ok() {
        return Ok(None);
    }
    let of_cluster = if grant.job.is_some() {
        clusters_plugin(grant)?
    } else {
        None
    };
    Ok(Some(of_cluster.unwrap_or_else(|| "none".to_owned())))
}

fn clusters_plugin(grant: &Grant) -> Result<Option<String>, SrunError> {
    let file = path(&grant.folder).join(MPI_DEFAULT);
    if let Ok(name) = std::fs::read_link(&file) {
        return Ok(Some(name.display().to_string()));
    }
    let name = slurm::default_mpi()?;
    if let Some(name) = &name {
        // A link appears whole. If there is none, the next srun asks again.
        let _ = std::os::unix::fs::symlink(name, file);
    }
    Ok(name)
}
