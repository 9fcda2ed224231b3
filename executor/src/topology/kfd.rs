//! AMD's GPUs, as the kernel's compute driver lists them in sysfs.
//!
//! Each GPU, and each partition of a partitioned one, is a node there. ROCm numbers those that a
//! process may open in the same order.

use std::fs;
use std::path::Path;

use super::hwloc::PciAddress;

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";

pub struct Driver(Vec<Agent>);

/// A GPU or a partition of one, in ROCm's word.
struct Agent {
    uuid: String,
    address: PciAddress,
}

impl Driver {
    /// Reads the tree under `root`. There is no driver to speak of if it shows no GPU.
    pub fn load(root: &Path) -> Option<Self> {
        let nodes = (0..).map(|number: u32| root.join(NODES).join(number.to_string()));
        let agents: Vec<Agent> = nodes
            .take_while(|node| node.exists())
            .filter_map(|node| agent(root, &node))
            .collect();
        (!agents.is_empty()).then_some(Self(agents))
    }

    pub fn ids(&self) -> Vec<String> {
        (0..self.0.len()).map(|index| index.to_string()).collect()
    }

    /// Where the GPU behind an entry of `ROCR_VISIBLE_DEVICES` is plugged in.
    pub fn address(&self, id: &str) -> Option<PciAddress> {
        let agent = match id.parse::<usize>() {
            Ok(index) => self.0.get(index),
            Err(_) => self.0.iter().find(|agent| agent.uuid.starts_with(id)),
        };
        agent.map(|agent| agent.address)
    }
}

fn agent(root: &Path, node: &Path) -> Option<Agent> {
    let properties = fs::read_to_string(node.join("properties")).ok()?;
    let property = |name: &str| -> Option<u64> {
        properties
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    };
    // The CPUs are nodes too, and a device cgroup hides the GPUs of other jobs.
    let is_gpu = property("simd_count")? > 0;
    let device = root.join(format!("dev/dri/renderD{}", property("drm_render_minor")?));
    if !is_gpu || fs::File::open(device).is_err() {
        return None;
    }

    // The low three bits, a PCI function's number elsewhere, number the partitions of one GPU.
    let location = property("location_id")? as u32;
    let domain = property("domain").unwrap_or(0) as u32;
    Some(Agent {
        uuid: format!("GPU-{:016x}", property("unique_id").unwrap_or(0)),
        address: PciAddress {
            domain,
            bus: location >> 8 & 0xff,
            device: location >> 3 & 0x1f,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_share_their_gpus_address_and_hidden_gpus_take_no_number() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("dev/dri")).unwrap();
        let nodes = [
            (0, 0, true),
            (304, 0x1b00, false),
            (152, 0xc100, true),
            (152, 0xc101, true),
        ];
        for (number, (simds, location, visible)) in nodes.into_iter().enumerate() {
            let node = root.path().join(NODES).join(number.to_string());
            fs::create_dir_all(&node).unwrap();
            let text = format!(
                "simd_count {simds}\nlocation_id {location}\ndomain 1\ndrm_render_minor {number}\nunique_id {number}\n"
            );
            fs::write(node.join("properties"), text).unwrap();
            if visible {
                fs::write(root.path().join(format!("dev/dri/renderD{number}")), "").unwrap();
            }
        }
        let driver = Driver::load(root.path()).unwrap();
        assert_eq!(driver.ids(), ["0", "1"]);
        for id in ["0", "1", "GPU-0000000000000003"] {
            assert_eq!(
                driver.address(id),
                Some(PciAddress {
                    domain: 1,
                    bus: 0xc1,
                    device: 0
                })
            );
        }
        assert_eq!(driver.address("2"), None);
    }
}
