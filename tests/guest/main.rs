//! Tests that run inside `rigs/guest`, on its NUMA nodes, PCI devices, cgroups, quotas and NFS.

#![allow(clippy::unwrap_used, reason = "a test fails so")]

mod cgroups;
mod nfs;
mod placement;
mod quota;

/// Prints a task's GPUs, and its CPU mask and memory policy as the kernel has them.
const SHOW: &str = r#"echo "[$CUDA_VISIBLE_DEVICES]" $(grep -oP 'Cpus_allowed_list:\t\K.*' /proc/self/status) $(grep -oPm1 ' \K.*(?= file=)' /proc/self/numa_maps)"#;

/// Keeps a task running until `count` have started.
fn together(count: u32) -> String {
    format!("echo >>started; until [ $(wc -l <started) -ge {count} ]; do sleep 0.2; done")
}

/// Makes the guest's stand-in for NVIDIA's library the one that is loaded.
fn with_nvml() -> String {
    format!(
        "export LD_LIBRARY_PATH={}",
        std::env::var("NVML_FOLDER").unwrap_or_default()
    )
}
