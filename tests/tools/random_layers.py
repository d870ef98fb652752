"""Random int8 networks of the kinds that CUDA chains are made of, which `tosa-core fuzz` seldom makes."""

import math

import numpy as np

import tosa_core

WIDTHS = (4, 8, 12, 20, 24, 32, 48, 64, 72, 112, 128, 144, 256, 264)


class Layers:
    def __init__(self, seed):
        self.b, self.random = tosa_core.Builder(), np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, *shape):
        return self.random.integers(-127, 128, shape)

    def narrowed(self, total, depth):
        scales = self.random.uniform(0.5, 1.5, total.shape[-1]) / 73 / math.sqrt(depth)
        x = self.b.rescale(total, scale=list(scales), output_zp=self.pick(0, -7))
        return self.pick(x, x, self.b.clamp(x, -20, 127), self.b.table(x, self.numbers(256)))

    def window(self, x, size):
        stride, pad = self.pick(1, 1, 2), []
        for side in x.shape[1:3]:
            before = size // 2 if side <= size + 1 or self.pick(0, 1, 1) else 0
            pad += before, (size - side - before) % stride + before // stride * stride
        return {"pad": pad, "stride": stride}

    def conv(self, x, width=None, size=1):
        width, options = width or self.pick(*WIDTHS), self.window(x, size) if size > 1 else {}
        total = self.b.conv2d(x, self.numbers(width, size, size, x.shape[3]), self.numbers(width), 3, **options)
        return self.narrowed(total, size * size * x.shape[3])

    def depthwise(self, x):
        size = self.pick(3, 3, 5, 7)
        weights = self.numbers(size, size, x.shape[3], 1)
        return self.narrowed(self.b.depthwise_conv2d(x, weights, input_zp=-5, **self.window(x, size)), size * size)

    def pool(self, x):
        return self.b.max_pool2d(x, 3, **self.window(x, 3))

    def widened(self, x):
        return self.b.rescale(x, scale=self.random.uniform(200, 300), out="int32")

    def residual(self, x):
        y = self.conv(self.pick(self.conv, self.centred)(x), x.shape[3])
        shortcut = self.pick(x, self.conv(x, x.shape[3]))
        return self.b.rescale(self.b.add(self.widened(y), self.widened(shortcut)), scale=0.003)

    def branches(self, x):
        first = self.conv(x)
        parts = [self.pick(self.conv, self.centred)(first), first]
        # An odd width leaves the other parts unaligned.
        return self.b.concat([*self.pick([], [x], [self.conv(x, self.pick(1, 2, 3))]), *parts], 3)

    def cropped(self, x):
        starts = [0, *(int(side > 4) for side in x.shape[1:3]), 0]
        x = self.b.slice(x, starts, [side - 2 * start for side, start in zip(x.shape, starts, strict=True)])
        return self.pick(self.pool, self.depthwise, self.conv)(x)

    def repeated(self, x):
        """A loop whose launches are guarded. Layers that touch what it carries are never chained."""

        def trip(x, count):
            inner = self.conv(self.pick(self.conv, self.centred)(self.conv(x)))
            return self.conv(inner, x.shape[3]), self.b.add(count, 1)

        return self.b.while_loop([x, 0], lambda _, count: self.b.greater(3, count), trip)[0]

    def centred(self, x):
        wide, axis = self.widened(x), len(x.shape) - 1
        return self.b.rescale(self.b.sub(wide, self.b.reduce_max(wide, axis)), scale=0.003, output_zp=127)

    def attention(self, x):
        batch, height, width, depth = x.shape
        keys, columns, number = self.pick(16, 40, 48, 128, 160), self.pick(16, 24, 64), self.random.integers(1 << 60)
        right = self.b.transpose(self.b.input(f"keys{number}", "int8", (batch, keys, depth)), (0, 2, 1))
        scores = self.b.matmul(self.b.reshape(x, (batch, height * width, depth)), right, *self.pick((0, 0), (4, -9)))
        values = self.b.input(f"values{number}", "int8", (batch, keys, columns))
        mixed = self.b.matmul(self.centred(self.narrowed(scores, depth)), values, *self.pick((0, 0), (127, 2)))
        return self.b.reshape(self.narrowed(mixed, keys), (batch, height, width, columns))

    def graph(self, largest_side=13, count=5):
        shape = self.pick(1, 2), *self.random.integers(3, largest_side, 2), self.pick(3, *WIDTHS)
        results = [self.conv(self.b.input("x", "int8", shape), size=self.pick(1, 3))]
        for _ in range(count):
            simple = self.conv, self.conv, self.depthwise, self.pool, self.centred
            blocks = self.residual, self.branches, self.attention, self.cropped, self.repeated
            results.append(self.pick(*simple, *blocks)(results[-1]))
        return self.b.build(*dict.fromkeys((results[-1], self.pick(*results))))
