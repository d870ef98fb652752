"""Short listings with known results, which need no compiler. Each starts at address 0x10."""

import pytest
from sass import Kernel, KernelError, UnsupportedError, count_instructions
from sass.kernels import ARCHITECTURES

LANES = range(32)


@pytest.mark.parametrize(
    ("lines", "value"),
    [
        (["MOV R1, 0xffffffff", "IADD3 RZ, P0, P1, R1, R1, R1", "IADD3.X R4, RZ, RZ, RZ, P0, P1"], 2),
        (["IADD3 RZ, P0, RZ, -RZ, RZ", "IADD3.X R4, RZ, ~RZ, RZ, P0, !PT"], 0),
        (["MOV R1, -0x2", "IMAD.HI R4, R1, 0x3, RZ"], 0xFFFFFFFF),
        (["MOV R1, -0x2", "IMAD.HI.U32 R4, R1, 0x3, RZ"], 2),
        (["MOV R1, -0x10", "LEA.HI.SX32 R4, R1, 0x7, 0x1e"], 3),
        (["MOV R1, -0x10", "SHF.R.S32.HI R4, RZ, 0x28, R1"], 0xFFFFFFFF),
        (["MOV R1, 0x12", "SHF.R.W.U32 R4, RZ, 0x28, R1"], 0x12000000),
        (["MOV R1, 0x44338211", "PRMT R4, R1, 0x9143, 0x55"], 0xFF825544),
        (["MOV R1, 0xff02", "IDP.4A.S8.U8 R4, R1, R1, 0x100"], 5),
        (["MOV R1, -0x3", "VIMNMX3 R4, R1, 0x5, RZ, PT"], 0xFFFFFFFD),
        (["MOV R1, -0x3", "VIMNMX3.U32 R4, R1, 0x5, RZ, PT"], 0),
        (["MOV R1, -0x3", "VIADDMNMX.RELU R4, R1, 0x1, R1, !PT"], 0),
        (["MOV R1, 0xffff0001", "VIMNMX.S16x2 R4, R1, 0x20000, !PT"], 0x20001),
        (["MOV R1, 0x12c", "MOV R2, -0x12c", "I2IP.S8.S32.SAT R4, R1, R2, 0x1"], 0x17F80),
        (["MOV R1, 0x3f800000", "FADD.RP R4, R1, 1e-30"], 0x3F800001),
        (["MOV R1, 0x3f800000", "FFMA.RZ R4, R1, -1e-30, R1"], 0x3F7FFFFF),
        (["FMNMX R4, RZ, -RZ, PT"], 0x80000000),
        (["MOV R1, 0x500", "R2P PR, R1.B1, 0x7", "P2R R4, PR, R1, 0x6"], 0x504),
        (["UISETP.EQ.AND UP1, UPT, URZ, URZ, UPT", "UP2UR UR4, UPR, URZ, 0x2", "MOV R4, UR4"], 2),
        (["LOP3.LUT P0, RZ, RZ, RZ, RZ, 0xc0, PT", "SEL R4, RZ, 0x7, !P0"], 7),
        (["FMUL R4, RZ, +INF"], 0x7FFFFFFF),
    ],
    ids=lambda each: each[-1] if isinstance(each, list) else "",
)
def test_an_instruction_gives_its_known_result(run_listing, lines, value):
    assert run_listing(*lines) == [value] * 32


def test_every_truth_table_gives_itself(run_listing):
    inputs = "MOV R1, 0xf0", "MOV R2, 0xcc", "MOV R3, 0xaa"
    found = [run_listing(*inputs, f"LOP3.LUT R4, R1, R2, R3, {table:#x}, !PT")[0] & 0xFF for table in range(256)]
    assert found == list(range(256))


def test_lanes_that_leave_a_loop_at_different_times_meet_again(run_listing):
    loop = "IADD3 R1, R1, 0x1, RZ", "ISETP.LE.AND P0, PT, R1, R0, PT", "@P0 BRA 0x30"
    found = run_listing("MOV R1, RZ", "BSSY B0, 0x70", *loop, "BSYNC B0", "SHFL.BFLY PT, R4, R1, 0x1f, 0x1f")
    assert found == [32 - lane for lane in LANES]


def test_a_unanimous_branch_is_taken_only_by_a_whole_warp(run_listing):
    lines = "MOV R4, RZ", "ISETP.GE.AND P0, PT, R0, 0x10, PT", "@P0 BRA.U 0x50", "MOV R4, 0x1", "NOP"
    assert run_listing(*lines, threads=64) == [1] * 32 + [0] * 32


def test_a_shuffle_may_have_its_masks_in_registers(run_listing):
    masks = "MOV R1, -0x1", "MOV R2, 0x1f", "MOV R3, 0x2"
    assert run_listing(*masks, "WARPSYNC R1", "SHFL.BFLY PT, R4, R0, R3, R2") == [lane ^ 2 for lane in LANES]


def test_a_barrier_waits_for_a_warp_that_is_further_on_in_the_listing(run_listing):
    first = "ISETP.GE.AND P0, PT, R0, 0x20, PT", "@P0 BRA 0x60", "BAR.SYNC 0x0", "LDS R4, [0x400]", "BRA 0x90"
    second = "MOV R1, 0x7", "STS [0x400], R1", "BRA 0x30"
    assert run_listing(*first, *second, threads=64, shared_bytes=4) == [7] * 64


def test_a_guard_keeps_other_lanes_registers_but_a_uniform_one_belongs_to_the_warp(run_listing):
    lines = "MOV R1, 0x1", "ISETP.EQ.AND P0, PT, R0, 0x3, PT", "@P0 MOV R1, 0x2", "@P0 R2UR UR4, R0"
    assert run_listing(*lines, "IADD3 R4, R1, UR4, RZ") == [4 + (lane == 3) for lane in LANES]


@pytest.mark.parametrize(
    "line",
    [
        "TEX R4, R0",
        "IADD3.SAT R4, R0, R0, RZ",
        "IADD3 R4, R0, R0",
        "IADD3 R4, R0, R0, RZ, P0",
        "MOV R4, R0.H1",
        "MOV R4, c[0x4][0x0]",
        "SHFL.UP PT, R4, R0, 0x1, 0x1f",
        "SHFL.BFLY PT, R4, R0, 0x1, R0",
        "WARPSYNC 0xffff",
        "S2R R4, SR_CLOCKLO",
        "MEMBAR.SC.SYS",
    ],
)
def test_what_is_not_modelled_is_refused_by_name(run_listing, line):
    with pytest.raises(UnsupportedError) as raised:
        run_listing(line)
    assert str(raised.value).endswith(f"at 0x10 in test: {line}")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["LDC.64 R2, c[0x0][0x210]", "LDG.E R4, [R2.64+0x2]"], "misaligned"),
        (["LDC.64 R2, c[0x0][0x210]", "LDG.E R4, [R2.64+0x80]"], "outside global"),
        (["LDC.64 R2, c[0x0][0x210]", "STG.E [R2.64+-0x4], RZ"], "outside global"),
        (["LDS R4, [0x410]"], "outside shared"),
        (["STS [RZ], RZ"], "outside shared"),
        (["ISETP.EQ.AND P0, PT, R0, RZ, PT", "@P0 SHFL.BFLY PT, R4, R0, 0x1, 0x1f"], "only some"),
        (["ISETP.EQ.AND P0, PT, R0, RZ, PT", "@P0 BAR.SYNC 0x0", "WARPSYNC.ALL"], "for ever"),
    ],
)
def test_what_a_gpu_forbids_is_an_error(run_listing, lines, message):
    with pytest.raises(KernelError, match=message):
        run_listing(*lines, shared_bytes=16)


def test_the_sums_of_a_wgmma_are_out_of_bounds_until_their_group_is_awaited(run_listing):
    descriptors = [f"UMOV UR{4 + at}, {word}" for at, word in enumerate(("0x40", "0x40000040") * 2)]
    products = [f"IGMMA.64x8x32.S8.S8 {sums}, gdesc[UR4], RZ, !UPT, gsb0" for sums in ("R8", "R12")]

    def reading(register):
        lines = *descriptors, *products, "WARPGROUP.DEPBAR.LE gsb0, 0x1", f"MOV R4, {register}"
        return run_listing(*lines, threads=128, shared_bytes=8192)

    assert reading("R11") == [32 * 91 * 91] * 128  # unwritten bytes are -91
    with pytest.raises(KernelError, match="before it has been awaited"):
        reading("R15")


def test_an_instruction_is_counted_once_for_each_warp_that_reaches_it():
    listing = ["S2R R0, SR_TID.X", "ISETP.GE.AND P0, PT, R0, 0x21, PT", "@P0 EXIT", "MOV R1, RZ", "EXIT"]
    issued = count_instructions(Kernel("test", ARCHITECTURES[90], 0, listing=listing), 5, 128, 0, [])
    assert [count for _, count in issued] == [4, 4, 4, 2, 2] and issued[3][0].opcode == "MOV"
