//! The part of a body that has arrived.

use bytes::Bytes;

const BLOCK_SIZE: usize = 128 << 10;

/// Blocks of one size, joined at the end. A declared length is only a claim, so it reserves one
/// block at most; and a buffer that grew would leave the allocator a large hole at each step.
#[derive(Default)]
pub(super) struct Blocks {
    blocks: Vec<Vec<u8>>,
    size: usize,
    capacity: usize,
}

impl Blocks {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// The memory that the blocks take.
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Appends `data` to a body whose whole size may be known.
    pub(super) fn push(&mut self, mut data: &[u8], whole_size: Option<usize>) {
        while !data.is_empty() {
            match self
                .blocks
                .last_mut()
                .filter(|block| block.len() < block.capacity())
            {
                Some(block) => {
                    let (fitting, rest) =
                        data.split_at(data.len().min(block.capacity() - block.len()));
                    block.extend_from_slice(fitting);
                    (self.size, data) = (self.size + fitting.len(), rest);
                }
                None => {
                    // Blocks grow with what has arrived, so that a small or paused body stays small.
                    let expected =
                        whole_size.map_or(self.size, |whole| whole.saturating_sub(self.size));
                    let size = expected
                        .clamp(data.len(), 8 * (self.size + data.len()))
                        .min(BLOCK_SIZE);
                    self.blocks.push(Vec::with_capacity(size));
                    self.capacity += size;
                }
            }
        }
    }

    pub(super) fn join(mut self) -> Bytes {
        if self.blocks.len() == 1 {
            self.blocks.remove(0)
        } else {
            self.blocks.concat()
        }
        .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_chunking_gives_the_same_bytes() {
        let body: Vec<u8> = (0..300_000_u32).map(|at| (at % 251) as u8).collect();
        for (chunk_size, whole_size) in [
            (1000, None),
            (1000, Some(body.len())),
            (200_000, Some(5)),
            (body.len(), None),
        ] {
            let mut blocks = Blocks::default();
            body.chunks(chunk_size)
                .for_each(|chunk| blocks.push(chunk, whole_size));
            assert!(
                blocks
                    .blocks
                    .iter()
                    .all(|block| block.capacity() <= BLOCK_SIZE)
            );
            assert_eq!(blocks.join(), body);
        }
    }
}
