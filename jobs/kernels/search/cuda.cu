// The neighbour search on a card. Each block of threads owns one query row.
//
// Scores are lower bounds on squared distances. None is negative, so the bits of their float32
// values sort as the values do, and the lists hold those bits as integer keys.

// Columns that each thread looks at between two barriers. cuda.py has the same number.
constexpr int UNROLL = 4;

// One row's unordered candidates: every row offered so far whose key is below `bound`.
struct List {
    int* keys;
    int* rows;
    int count;
    int bound;
    int tally;
};

__device__ int count_below(List& list, int limit) {
    int own = 0;
    for (int at = threadIdx.x; at < list.count; at += blockDim.x) own += list.keys[at] < limit;
    if (own) atomicAdd(&list.tally, own);
    __syncthreads();
    const int total = list.tally;
    __syncthreads();
    if (threadIdx.x == 0) list.tally = 0;
    __syncthreads();
    return total;
}

// A key that at most `most` of the list's are below and, ties permitting, at least `fewest`.
__device__ int cut(List& list, int fewest, int most) {
    int low = 0, high = list.bound;
    while (high - low > 1) {
        const int middle = low + (high - low) / 2;
        const int below = count_below(list, middle);
        if (below > most) high = middle;
        else if (below < fewest) low = middle;
        else return middle;
    }
    return low;
}

__device__ void trim(List& list, int fewest, int most) {
    const int count = list.count, bound = cut(list, fewest, most);
    __syncthreads();
    if (threadIdx.x == 0) {
        list.count = 0;
        list.bound = bound;
    }
    // Entries only move towards the front, into places that have been read already.
    for (int start = 0; start < count; start += blockDim.x) {
        const int at = start + threadIdx.x;
        const int key = at < count ? list.keys[at] : bound;
        const int row = at < count ? list.rows[at] : -1;
        __syncthreads();
        if (key < bound) {
            const int place = atomicAdd(&list.count, 1);
            list.keys[place] = key;
            list.rows[place] = row;
        }
    }
    __syncthreads();
}

// Turn a tile of products into scores, and keep each query's lowest, in one pass over the tile.
// A list needs room for 2 * most + UNROLL * blockDim.x entries, and ends with `most` or fewer.
template <typename Real>
__global__ void offer(const Real* products, const Real* query_floors, const Real* floors,
                      const int* query_rows, int first_row, int n_columns, int* keys, int* rows,
                      int* counts, int* bounds, int capacity, int fewest, int most) {
    __shared__ List list;
    const long long query = blockIdx.x;
    const Real* line = products + query * n_columns;
    const Real own_floor = query_floors[query];
    const int own_column = query_rows[query] - first_row;
    if (threadIdx.x == 0) {
        list = {keys + query * capacity, rows + query * capacity, counts[query], bounds[query], 0};
    }
    __syncthreads();

    for (int start = 0; start < n_columns; start += UNROLL * blockDim.x) {
        const int bound = list.bound;
        // All the loads come first, so that they are in flight together.
        int found[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            const int column = start + i * blockDim.x + threadIdx.x;
            const int inside = min(column, n_columns - 1);
            const float score = own_floor + floors[inside] - 2 * line[inside];
            const bool is_other = column == inside && column != own_column;
            found[i] = is_other ? max(__float_as_int(score), 0) : bound;
        }
        bool is_full = false;
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            if (found[i] < bound) {
                const int place = atomicAdd(&list.count, 1);
                list.keys[place] = found[i];
                list.rows[place] = first_row + start + i * blockDim.x + threadIdx.x;
                is_full |= place >= 2 * most;
            }
        }
        if (__syncthreads_or(is_full)) trim(list, fewest, most);
    }
    if (list.count > most) trim(list, fewest, most);
    if (threadIdx.x == 0) {
        counts[query] = list.count;
        bounds[query] = list.bound;
    }
}

// CuPy compiles with subnormal floats flushed to zero, so those are widened from their bits.
__device__ double widen(float value) {
    const int bits = __float_as_int(value);
    if (bits & 0x7f800000) return value;
    return (bits < 0 ? -0x1p-149 : 0x1p-149) * (bits & 0x007fffff);
}

__device__ double widen(double value) { return value; }

// Rank each query's candidates (-1 for none) by exact distance. Ties go to the lower row.
// A line of `where` holds the positions in `values` of the query and then of its candidates.
template <typename Real>
__global__ void rerank(const Real* values, int width, const int* where, const int* candidates,
                       int size, double scale, double* lengths, double* distances, int* indices,
                       int k) {
    const long long query = blockIdx.x;
    where += query * (1 + size);
    candidates += query * size;
    lengths += query * size;
    const Real* own = values + static_cast<long long>(where[0]) * width;

    for (int at = threadIdx.x; at < size; at += blockDim.x) {
        if (candidates[at] < 0) continue;
        const Real* other = values + static_cast<long long>(where[1 + at]) * width;
        double total = 0;
        for (int column = 0; column < width; ++column) {
            const double difference = (widen(own[column]) - widen(other[column])) * scale;
            total += difference * difference;
        }
        lengths[at] = sqrt(total) / scale;
    }
    __syncthreads();
    for (int at = threadIdx.x; at < size; at += blockDim.x) {
        const int row = candidates[at];
        if (row < 0) continue;
        const double length = lengths[at];
        int rank = 0;
        for (int rival = 0; rival < size; ++rival) {
            if (candidates[rival] < 0) continue;
            rank += lengths[rival] < length || (lengths[rival] == length && candidates[rival] < row);
        }
        if (rank < k) {
            distances[query * k + rank] = length;
            indices[query * k + rank] = row;
        }
    }
}
