//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Which of a task's nodes each of its `srun`s gets, when several run at once.

use hqt_core::task::Resources;

/// What the `srun`s that run have left of each of the task's nodes.
#[derive(Default)]
pub struct Claims {
    free: Vec<Resources>,
}

impl Claims {
    pub fn new(held: Vec<Resources>) -> Self {
        Self { free: held }
    }

    /// Takes each of `needs` on a node of its own, the first that has it. Returns the nodes' indices.
    pub fn take(&mut self, needs: &[Resources]) -> Option<Vec<usize>> {
        let mut nodes = Vec::new();
        for need in needs {
            let fits = |node: &usize| !nodes.contains(node) && self.free[*node].covers(need);
            nodes.push((0..self.free.len()).find(fits)?);
        }
        for (&node, need) in nodes.iter().zip(needs) {
            self.free[node] = self.free[node].minus(need);
        }
        Some(nodes)
    }

    pub fn give_back(&mut self, nodes: &[usize], needs: &[Resources]) {
        for (&node, need) in nodes.iter().zip(needs) {
            self.free[node] = self.free[node].plus(need);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(counts: &[u32]) -> Vec<Resources> {
        let of = |&cpus: &u32| Resources {
            cpus,
            ..Resources::default()
        };
        counts.iter().map(of).collect()
    }

    #[test]
    fn each_srun_gets_the_first_nodes_that_have_room() {
        let mut claims = Claims::new(cpus(&[3, 2]));
        assert_eq!(claims.take(&cpus(&[2])), Some(vec![0]));
        assert_eq!(claims.take(&cpus(&[2, 2])), None);
        assert_eq!(claims.take(&cpus(&[2, 1])), Some(vec![1, 0]));
        assert_eq!(claims.take(&cpus(&[1])), None);
        claims.give_back(&[0], &cpus(&[2]));
        assert_eq!(claims.take(&cpus(&[1])), Some(vec![0]));
    }
}
