namespace netlap {

/// Deals a grid of tiles out to `kBlocks` persistent blocks, row by row. On each `turn`, counted
/// from 0, a block takes one tile.
///
/// The blocks of a cluster take tiles above each other, so that they can share b, and they have
/// equally many turns. The last of them may therefore get a row past the end. `kBackwards` starts
/// from the last row, which is what the kernel before has left in the L2 cache.
template <int kRows, int kColumns, int kBlocks, int kCluster = 1, bool kBackwards = false>
class TileScheduler {
 public:
  /// Of this block in its cluster.
  static int rank() { return blockIdx.x % kCluster; }

  static bool has_tile(int turn) { return cluster_row(turn) < kClusterRows; }

  static int row(int turn) {
    return (kBackwards ? kClusterRows - 1 - cluster_row(turn) : cluster_row(turn)) * kCluster +
           rank();
  }

  static int column(int turn) { return index(kKeepsColumn ? 0 : turn) % kColumns; }

 private:
  static constexpr int kClusters = kBlocks / kCluster;
  static constexpr int kClusterRows = (kRows + kCluster - 1) / kCluster;
  static constexpr bool kKeepsColumn = kClusters % kColumns == 0;

  static u32 index(int turn) { return blockIdx.x / kCluster + turn * kClusters; }

  static int cluster_row(int turn) {
    return kKeepsColumn ? index(0) / kColumns + turn * (kClusters / kColumns)
                        : index(turn) / kColumns;
  }
};

}  // namespace netlap
