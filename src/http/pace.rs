//! Keeps one fast sender from holding the serving thread.

/// Each piece costs a call or two, however short it is.
const PIECE_COST: usize = 1 << 10;
const BYTES_IN_A_ROW: usize = 256 << 10;

#[derive(Default)]
pub struct Pace(usize);

impl Pace {
    /// Lets the other connections run now and then.
    pub async fn after(&mut self, bytes: usize) {
        self.0 += bytes + PIECE_COST;
        if self.0 > BYTES_IN_A_ROW {
            self.0 = 0;
            tokio::task::yield_now().await;
        }
    }
}
