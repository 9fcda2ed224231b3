//! The examples, run as their own documentation says.

use hqt_tests::{Lab, checkout};

#[test]
fn every_example_runs_with_the_command_in_its_readme() {
    let lab = Lab::local();
    lab.bring("examples");
    let readme = std::fs::read_to_string(checkout().join("examples/README.md")).unwrap();
    let commands: Vec<&str> = readme
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    let last_lines = [
        "pear",
        "training with seed 03 and rate 0.01",
        "S3 is skin, sequenced to depth 30",
        "3 sweep.txt",
        "pi is about 3.14",
        "6",
    ];
    assert_eq!(commands.len(), last_lines.len());
    for (command, last_line) in commands.into_iter().zip(last_lines) {
        assert_eq!(
            lab.ok(&format!("cd examples; {command}"))
                .lines()
                .pop()
                .unwrap(),
            last_line
        );
    }
}

#[test]
fn snakemake_drives_a_workflow_through_one_allocation() {
    let lab = Lab::slurm();
    lab.bring("examples/snakemake");
    lab.ok("cd snakemake; sbatch -o log job.sh");
    lab.until("[ -z \"$(squeue -h)\" ]");
    lab.ok("cat snakemake/log").shows("4 tasks: 4 succeeded");
    lab.ok("cat snakemake/all.counts")
        .prints("a had 2 CPUs\nb had 2 CPUs\nc had 2 CPUs\n");
    lab.ok("squeue -h -t all -o %T").prints("COMPLETED\n");
}
