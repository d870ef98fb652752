// A thread's neighbouring elements, which move between registers and memory WIDTH at a time.
template <class T, int LANES> struct Vector { T at[LANES]; };

// `load(lane)` gives the piece that starts at a lane.
template <int LANES, int WIDTH, class T, class Load> DEVICE Vector<T, LANES> from_pieces(Load load) {
  Vector<T, LANES> vector;
#pragma unroll
  for (int lane = 0; lane < LANES; lane += WIDTH) {
    const auto piece = load(lane);
    memcpy(vector.at + lane, &piece, sizeof piece);
  }
  return vector;
}

template <int WIDTH, class T, int LANES, class Store>
DEVICE void to_pieces(const Vector<T, LANES>& vector, Store store) {
#pragma unroll
  for (int lane = 0; lane < LANES; lane += WIDTH) {
    Piece<WIDTH * sizeof(T)> piece;
    memcpy(&piece, vector.at + lane, sizeof piece);
    store(lane, piece);
  }
}

template <int LANES, int WIDTH, class T> DEVICE Vector<T, LANES> read_vector(const T* first) {
  return from_pieces<LANES, WIDTH, T>([&](int lane) { return read((const Piece<WIDTH * sizeof(T)>*)(first + lane)); });
}

template <int WIDTH, class T, int LANES> DEVICE void write_vector(T* first, const Vector<T, LANES>& vector) {
  using Part = Piece<WIDTH * sizeof(T)>;
  to_pieces<WIDTH>(vector, [&](int lane, Part piece) { write((Part*)(first + lane), piece); });
}
