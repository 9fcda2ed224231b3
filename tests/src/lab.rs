//! A folder with the built programs in it, and namespaces in which an ordinary user runs them.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::job::{Job, child_of, until};
use crate::outcome::Outcome;

/// `nobody`, whom every system has.
const USER: u32 = 65_534;
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const PLUGIN: &str = "libspank_hq_tasks.so";

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// How a lab's Slurm cluster differs from the plain one of `rigs/cluster`.
#[derive(Default)]
pub struct Cluster<'a> {
    pub without_plugin: bool,
    /// Arguments on the plugstack line, in which `$LAB` is the lab's folder.
    pub site: &'a str,
    /// Lines for slurm.conf.
    pub settings: &'a str,
    /// For each node.
    pub gpus: u32,
    pub shards: u32,
    pub with_host_names: bool,
    /// Only in the guest.
    pub with_cgroups: bool,
}

/// Scripts run in `$LAB/work`. Every process and mount ends with the lab.
pub struct Lab {
    unshare: Child,
    folder: TempDir,
}

impl Lab {
    /// A machine with two CPUs.
    pub fn local() -> Self {
        Self::open(
            Self::folder_with_programs(),
            &mut Command::new(checkout().join("tests/rigs/isolated")),
        )
    }

    pub fn slurm() -> Self {
        Self::with(&Cluster::default())
    }

    pub fn with(cluster: &Cluster<'_>) -> Self {
        let folder = Self::folder_with_programs();
        let lab = folder.path().to_str().unwrap();
        let slurm = folder.path().join("slurm");
        let line = format!(
            "optional {lab}/bin/{PLUGIN} {}\n",
            cluster.site.replace("$LAB", lab)
        );
        std::fs::create_dir(&slurm).unwrap();
        std::fs::write(
            slurm.join("extra.conf"),
            cluster.settings.replace("$LAB", lab),
        )
        .unwrap();
        if !cluster.without_plugin {
            std::fs::write(slurm.join("plugstack.conf"), line).unwrap();
        }

        let rigs = checkout().join("tests/rigs");
        let mut command = Command::new(rigs.join("isolated"));
        command
            .arg(rigs.join("cluster"))
            .arg(slurm)
            .env("CLUSTER_GPUS", cluster.gpus.to_string())
            .env(
                "CLUSTER_HOST_NAMES",
                u8::from(cluster.with_host_names).to_string(),
            )
            .env("CLUSTER_SHARDS", cluster.shards.to_string())
            .env(
                "CLUSTER_CGROUPS",
                u8::from(cluster.with_cgroups).to_string(),
            );
        Self::open(folder, &mut command)
    }

    /// The programs are copied, since the user may not be able to read the checkout.
    fn folder_with_programs() -> TempDir {
        assert!(
            nix::unistd::geteuid().is_root(),
            "these tests need root; run them with tests/run"
        );
        let mode = std::fs::Permissions::from_mode(0o755);
        let folder = tempfile::Builder::new()
            .prefix("hqt-")
            .permissions(mode)
            .tempdir()
            .unwrap();

        let built = std::env::current_exe()
            .unwrap()
            .ancestors()
            .nth(2)
            .unwrap()
            .to_owned();
        let plugin = std::env::var_os("HQT_TEST_PLUGIN").map_or(built.join(PLUGIN), PathBuf::from);
        let mut install = Command::new("install");
        install
            .arg("-Dt")
            .args([folder.path().join("bin"), built.join("hqt"), plugin]);
        assert!(
            install.status().unwrap().success(),
            "build first, or use tests/run"
        );

        for name in ["work", "tmp"] {
            std::fs::create_dir(folder.path().join(name)).unwrap();
            chown(folder.path().join(name), Some(USER), Some(USER)).unwrap();
        }
        folder
    }

    /// Starts the rigs, and waits until scripts can be run in them.
    fn open(folder: TempDir, rigs: &mut Command) -> Self {
        rigs.args(["sh", "-c", "echo ready; read -r _"])
            .env("PATH", SYSTEM_PATH);
        let mut unshare = rigs
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let first_line = BufReader::new(unshare.stdout.take().unwrap())
            .lines()
            .next();
        assert_eq!(first_line.transpose().unwrap().as_deref(), Some("ready"));
        Self { unshare, folder }
    }

    /// A path in the folder where scripts run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("work").join(name)
    }

    /// Writes a file that belongs to the user. One that starts with `#!` can be run.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let mode = if contents.as_ref().starts_with(b"#!") {
            0o755
        } else {
            0o644
        };
        std::fs::write(self.path(name), contents).unwrap();
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(mode)).unwrap();
        chown(self.path(name), Some(USER), Some(USER)).unwrap();
    }

    /// A file's lines, or none if it does not exist.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.path(name)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    /// Copies a file or folder of the checkout into the folder where scripts run.
    pub fn bring(&self, name: &str) {
        let source = checkout().join(name);
        self.root(&format!(
            "cp -r '{}' . && chown -R {USER}:{USER} .",
            source.display()
        ));
    }

    /// Puts the library of `tests/rigs/SOURCE.c` into the folder where scripts run, as `NAME`.
    pub fn bring_library(&self, source: &str, name: &str) {
        // The clean Debian has no compiler, so its libraries are built beforehand.
        let script = match std::env::var_os("HQT_TEST_PLUGIN").map(PathBuf::from) {
            Some(plugin) => {
                let built = plugin.with_file_name(format!("{source}.so"));
                format!("cp '{}' {name}", built.display())
            }
            None => {
                let source = checkout().join(format!("tests/rigs/{source}.c"));
                format!(
                    "cc -Wall -Werror -shared -fPIC -o {name} '{}'",
                    source.display()
                )
            }
        };
        self.root(&script);
    }

    /// Puts `tests/rigs/ranks.c` into the folder where scripts run, as `openmpi` and as `mpich`.
    pub fn bring_mpi_programs(&self) {
        let source = checkout().join("tests/rigs/ranks.c");
        for mpi in ["openmpi", "mpich"] {
            self.root(
                &match std::env::var_os("HQT_TEST_PLUGIN").map(PathBuf::from) {
                    Some(plugin) => format!("cp '{}' .", plugin.with_file_name(mpi).display()),
                    None => format!("mpicc.{mpi} -Wall -Werror -o {mpi} '{}'", source.display()),
                },
            );
        }
    }

    fn start_as(&self, user: u32, script: &str) -> Job {
        let lab = self.folder.path();
        let first = child_of(&self.unshare).unwrap();
        let cpus = hqt_executor::sys::binding::cpus().unwrap();
        let mut command = Command::new("nsenter");
        command
            .args([&format!("--target={first}"), "--net", "--mount", "--pid"])
            .args(["taskset", "-c", &format!("{},{}", cpus[0], cpus[1])])
            .args([
                "setpriv",
                &format!("--reuid={user}"),
                &format!("--regid={user}"),
            ])
            .args(["--clear-groups", "env", "--default-signal", "--chdir"])
            .arg(self.path(""))
            .args(["bash", "--norc", "-euo", "pipefail", "-c", script])
            .env_clear()
            .env("PATH", format!("{}/bin:{SYSTEM_PATH}", lab.display()))
            .envs([
                ("LAB", lab.into()),
                ("HOME", lab.join("work")),
                ("TMPDIR", lab.join("tmp")),
            ]);
        if lab.join("slurm").exists() {
            command.env("SLURM_CONF", lab.join("slurm/slurm.conf"));
        }
        Job::start(script, command)
    }

    /// Starts a bash script as an ordinary user.
    pub fn start(&self, script: &str) -> Job {
        self.start_as(USER, script)
    }

    /// Starts a bash script as the administrator.
    pub fn start_as_root(&self, script: &str) -> Job {
        self.start_as(0, script)
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.start(script).finish()
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn ok(&self, script: &str) -> Outcome {
        self.run(script).exits(0)
    }

    /// Runs a script that must succeed, as the administrator.
    #[track_caller]
    pub fn root(&self, script: &str) -> Outcome {
        self.start_as_root(script).finish().exits(0)
    }

    /// Runs a script as a second ordinary user, `daemon`.
    #[track_caller]
    pub fn run_as_another(&self, script: &str) -> Outcome {
        self.start_as(1, script).finish()
    }

    /// Waits until a script succeeds.
    #[track_caller]
    pub fn until(&self, script: &str) {
        until(script, || self.run(script).status == 0);
    }

    /// Waits until a file has at least `count` lines.
    #[track_caller]
    pub fn until_lines(&self, name: &str, count: usize) {
        until(&format!("{name} has {count} lines"), || {
            self.lines(name).len() >= count
        });
    }

    /// Waits until the user has no process but the script that looks.
    #[track_caller]
    pub fn until_no_process_is_left(&self) {
        let look = format!("ps -o stat= -u {USER} | grep -vc Z || true");
        until("all of the user's processes end", || {
            self.root(&look).number() == 0
        });
    }

    #[track_caller]
    pub fn status(&self, run: &str) -> Value {
        self.ok(&format!("hqt status {run} --json"))
            .json()
            .remove(0)
    }

    #[track_caller]
    pub fn list(&self, run: &str) -> Vec<Value> {
        self.ok(&format!("hqt list {run} --json")).json()
    }

    /// One field of each task, joined by spaces, with strings unquoted.
    #[track_caller]
    pub fn column(&self, run: &str, field: &str) -> String {
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        self.list(run)
            .iter()
            .map(|task| text(&task[field]))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Waits until at least `count` tasks of a run are in `state`.
    #[track_caller]
    pub fn until_tasks(&self, run: &str, state: &str, count: usize) {
        let script = format!("hqt list {run} --state={state}");
        until(&format!("{count} are {state}"), || {
            self.run(&script).lines().len() >= count
        });
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // The end of its input ends the first process, and with it all the others.
        drop(self.unshare.stdin.take());
        let _ = self.unshare.wait();
    }
}
