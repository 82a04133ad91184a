"""The package's structs are laid out as flashmod.h's, and its public names are the documented."""

import ctypes
import subprocess
import types

from support import ROOT

import flashmod
from flashmod import _library as c

STRUCTS = {
    "fm_error": c.ErrorReport,
    "fm_tensor": c.TensorView,
    "fm_runtime_stats": c.RuntimeStats,
    "fm_mod_desc": c.ModDesc,
    "fm_declaration": c.Declaration,
    "fm_binding": c.Binding,
    "fm_extent": c.Extent,
    "fm_dropout": c.Dropout,
    "fm_key_lists": c.KeyLists,
    "fm_gradients": c.Gradients,
    "fm_call": c.Call,
    "fm_kernel_desc": c.KernelDesc,
    "fm_kernel_info": c.KernelInfo,
    "fm_precompile_desc": c.PrecompileDesc,
    "fm_tune_desc": c.TuneDesc,
    "fm_append_desc": c.AppendDesc,
}


def test_every_field_has_the_headers_offset_and_size():
    claims = [
        f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
        f" && sizeof((({name} *)0)->{field}) == {ctypes.sizeof(kind)}"
        for name, struct in STRUCTS.items()
        for field, kind in struct._fields_
    ]
    source = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-include", ROOT / "include/flashmod.h", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_public_names():
    names = {
        name
        for name, value in vars(flashmod).items()
        if name[0] != "_" and not isinstance(value, types.ModuleType)
    }
    assert names == set(flashmod.__all__)
    manual = (ROOT / "docs/pytorch.md").read_text()
    assert [name for name in names if name not in manual] == []
