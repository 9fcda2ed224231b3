//! Runs one probe as a plain batch script, and as tasks by each way in, and compares what they see.

use std::collections::{BTreeMap, BTreeSet};

use crate::Lab;

/// Notes what it sees in the folder `$1`, and stays until `$2` probes have.
const PROBE: &str = r#"#!/bin/bash
notes=$1/$SLURMD_NODENAME.$$
env -0 >"$notes.env"
grep -oP 'Cpus_allowed_list:\t\K.*' /proc/self/status >"$notes.cpus"
until (($(ls "$1" | grep -c cpus) >= $2)); do ((SECONDS < 200)) || exit 1; sleep 0.2; done
"#;

/// The variables that the manual says may differ, by the starts of their names. Those that list GPUs
/// are compared apart. PAM or a shell sets the next four, and the last is the tasks' own.
const MAY_DIFFER: &str = "SLURM SRUN_DEBUG HQ_ HQT_ OMP_NUM_THREADS ENVIRONMENT HOSTNAME HYDRA_ \
    I_MPI_HYDRA_ OMPI_MCA_ PRTE_MCA_ CUDA_DEVICE_ORDER CUDA_VISIBLE_DEVICES MAIL _ SHLVL OLDPWD probe";
/// Those of Slurm's that must agree all the same.
const OF_THE_JOB: [&str; 4] = [
    "SLURM_JOB_NODELIST",
    "SLURM_JOB_NUM_NODES",
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_JOB_PARTITION",
];
const IDLE: &str = r#"[ -z "$(squeue -h)" ]"#;

#[derive(Clone, Copy, Debug, Default)]
pub struct Case<'a> {
    /// For srun and sbatch alike.
    pub options: &'a str,
    /// Assignments for the user's shell.
    pub variables: &'a str,
    /// How many tasks fill the job.
    pub tasks: usize,
    /// How many CPUs each of them has.
    pub cpus: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Srun,
    Sbatch,
    /// `hqt run` in a batch script.
    Script,
    /// The second job of a chain.
    Chain,
    Pool,
}

pub const ALL_WAYS: [Way; 5] = [Way::Srun, Way::Sbatch, Way::Script, Way::Chain, Way::Pool];

/// What one probe saw.
pub struct Sight {
    pub node: String,
    pub cpus: BTreeSet<u32>,
    pub gpus: BTreeSet<String>,
    variables: BTreeMap<String, String>,
}

/// Gives the user a shell and a profile, for `--export=NONE`.
pub fn give_user_a_login(lab: &Lab) {
    lab.write(".bash_profile", "echo Welcome; export FROM_PROFILE=yes\n");
    lab.root(
        r#"sed -E "s|^(nobody:([^:]*:){4}).*|\1$PWD:/bin/bash|" /etc/passwd >$LAB/passwd
        mount --bind $LAB/passwd /etc/passwd"#,
    );
}

/// Returns what the tasks saw, by each way.
pub fn check(lab: &Lab, case: &Case<'_>, ways: &[Way]) -> Vec<Vec<Sight>> {
    lab.write("probe", PROBE);
    lab.write("plain", "#!/bin/bash\n./probe seen 1\n");
    lab.write("script", "#!/bin/bash\nexport OF_SCRIPT=yes\n$1 run t\n");
    start(lab, case, &format!("sbatch -o log {} plain", case.options));
    let Some(plain) = gather(lab).pop() else {
        panic!(
            "the plain script did not run: {case:?} {:?}",
            lab.lines("log")
        );
    };

    let mut by_way = Vec::new();
    for &way in ways {
        run_tasks(lab, case, way);
        let tasks = gather(lab);
        compare(&plain, &tasks, case, way);
        by_way.push(tasks);
    }
    by_way
}

fn start(lab: &Lab, case: &Case<'_>, command: &str) {
    lab.ok(&format!(
        "rm -rf seen t.hq held; mkdir seen; export MINE='a b' {}; {command}",
        case.variables
    ));
}

fn run_tasks(lab: &Lab, case: &Case<'_>, way: Way) {
    let Case { options, tasks, .. } = case;
    let probes = format!("--for probe=1..{tasks}\n./probe seen {tasks}\n");
    lab.write("t", format!("#HQ {probes}"));
    let command = match way {
        Way::Srun => format!("srun {options} --hq-tasks=t"),
        Way::Sbatch => format!("sbatch -o log {options} --hq-tasks=t"),
        Way::Script => format!("sbatch -o log {options} script $LAB/bin/hqt"),
        Way::Pool => format!("hqt run t --allocations=1 --slurm='{options}'"),
        Way::Chain => {
            let hold = "[ $HQ_INSTANCE_ID != 0 ] || { echo $SLURM_JOB_ID >held; sleep 1000; }";
            lab.write(
                "t",
                format!(
                    "#HQ --name=a\ntrue\n#HQ --name=b --after=a\n{hold}\n#HQ --after=b {probes}"
                ),
            );
            format!("sbatch -o log -t5 --signal=B:TERM@240 {options} --hq-tasks=t --hq-chain=1")
        }
    };
    start(lab, case, &command);
    if way == Way::Chain {
        lab.until_lines("held", 1);
        // Slurm itself looks at the time only every 30 s.
        lab.ok("scancel --batch --signal=TERM $(cat held)");
    }
    lab.until(IDLE);
    lab.ok("cat log >&2; hqt wait t --timeout=1s");
}

fn gather(lab: &Lab) -> Vec<Sight> {
    lab.until(IDLE);
    let mut sights = Vec::new();
    for entry in std::fs::read_dir(lab.path("seen")).unwrap() {
        let file = entry.unwrap().path();
        if file.extension().unwrap() == "env" {
            let read = |extension| std::fs::read_to_string(file.with_extension(extension)).unwrap();
            sights.push(Sight::new(&read("env"), &read("cpus")));
        }
    }
    sights
}

impl Sight {
    fn new(environment: &str, cpu_list: &str) -> Self {
        let mut variables = BTreeMap::new();
        for (name, value) in environment.split('\0').filter_map(|it| it.split_once('=')) {
            variables.insert(name.to_owned(), value.to_owned());
        }
        let mut cpus = BTreeSet::new();
        for range in cpu_list.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse::<u32>().unwrap()..=last.parse().unwrap());
        }
        let gpus = variables
            .get("CUDA_VISIBLE_DEVICES")
            .map_or("", String::as_str);
        Self {
            node: variables["SLURMD_NODENAME"].clone(),
            gpus: gpus.split_terminator(',').map(str::to_owned).collect(),
            cpus,
            variables,
        }
    }

    /// The variables that must agree.
    fn environment(&self, case: &Case<'_>) -> BTreeMap<&str, &str> {
        let mut compared = BTreeMap::new();
        for (name, value) in &self.variables {
            let may_differ = MAY_DIFFER.split(' ').any(|start| name.starts_with(start));
            let is_users = case.variables.contains(&format!("{name}="));
            if !may_differ || OF_THE_JOB.contains(&name.as_str()) || is_users {
                compared.insert(name.as_str(), value.as_str());
            }
        }
        // A task's PATH starts with the folder of its own srun.
        if self.variables.contains_key("HQT_ALLOCATION")
            && let Some(path) = compared.get_mut("PATH")
        {
            *path = path.split_once(':').unwrap().1;
        }
        compared
    }
}

fn compare(plain: &Sight, tasks: &[Sight], case: &Case<'_>, way: Way) {
    let what = format!("{way:?}, {case:?}");
    let mut expected = plain.environment(case);
    if way == Way::Script {
        expected.insert("OF_SCRIPT", "yes");
    }
    assert_eq!(tasks.len(), case.tasks, "{what}");
    for task in tasks {
        let seen = task.environment(case);
        let lacking = Vec::from_iter(
            expected
                .iter()
                .filter(|(name, value)| seen.get(*name) != Some(value)),
        );
        let extra = Vec::from_iter(
            seen.iter()
                .filter(|(name, _)| !expected.contains_key(*name)),
        );
        assert!(
            lacking.is_empty() && extra.is_empty(),
            "{what}: lacks {lacking:?}, has {extra:?}"
        );
        assert_eq!(task.cpus.len(), case.cpus, "{what}");
    }

    let nodes: BTreeSet<&String> = tasks.iter().map(|task| &task.node).collect();
    assert_eq!(
        nodes.len().to_string(),
        plain.variables["SLURM_JOB_NUM_NODES"],
        "{what}"
    );

    // The script sees all that the job has on its first node, which the tasks there divide.
    let beside_script = || tasks.iter().filter(|task| task.node == plain.node);
    let cpus: BTreeSet<u32> = beside_script().flat_map(|task| task.cpus.clone()).collect();
    let gpus: BTreeSet<String> = beside_script().flat_map(|task| task.gpus.clone()).collect();
    assert_eq!(gpus, plain.gpus, "{what}");
    if case.options.contains("--exclusive") && case.options.contains("-n") {
        assert!(cpus.is_subset(&plain.cpus), "{what}");
    } else {
        assert_eq!(cpus, plain.cpus, "{what}");
    }
}
