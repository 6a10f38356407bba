"""python/native/ffi.h, against the header that jaxlib ships."""

import jax
from conftest import ROOT, shell

# Our struct, XLA's, and each field's name in both.
FIELDS = {
    ("version", "Api_Version"): "major:major_version minor:minor_version",
    ("metadata", "Metadata"): "version:api_version traits:traits state_type:state_type_id",
    ("query", "Metadata_Extension"): "kind:extension_base.type next:extension_base.next answer:metadata",
    ("type", "TypeInfo"): "destroy:deleter",
    ("failure", "Error_Create_Args"): "message:message code:errc",
    ("state", "State_Set_Args"): "context:ctx stage:stage type:type_id state:state",
    ("state", "State_Get_Args"): "context:ctx stage:stage type:type_id state:state",
    ("api", "Api"): "fail:XLA_FFI_Error_Create set_state:XLA_FFI_State_Set get_state:XLA_FFI_State_Get",
    ("buffer", "Buffer"): "data:data",
    ("buffers", "Args"): "count:size at:args",
    ("buffers", "Rets"): "count:size at:rets",
    ("string", "ByteSpan"): "bytes:ptr size:len",
    ("attributes", "Attrs"): "count:size kinds:types at:attrs",
    ("call", "CallFrame"): "api:api context:ctx stage:stage arguments:args results:rets attributes:attrs",
}
CONSTANTS = """MAJOR:API_MAJOR INSTANTIATE:ExecutionStage_INSTANTIATE EXECUTE:ExecutionStage_EXECUTE
    METADATA:Extension_Metadata STRING:AttrType_STRING INTERNAL_ERROR:Error_Code_INTERNAL"""


def test_the_layouts_agree(tmp_path):
    facts = ["FFI_{} == (int)XLA_FFI_{}".format(*pair.split(":")) for pair in CONSTANTS.split()]
    for (ours, theirs), fields in FIELDS.items():
        for our_name, their_name in (pair.split(":") for pair in fields.split()):
            facts.append(f"offsetof(ffi_{ours}, {our_name}) == offsetof(XLA_FFI_{theirs}, {their_name})")
    lines = ['#include "python/native/ffi.h"', '#include "xla/ffi/api/c_api.h"']
    (tmp_path / "layout.cc").write_text("\n".join(lines + [f"static_assert({fact});" for fact in facts]))
    shell(f"c++ -fsyntax-only -I '{ROOT}' -I '{jax.ffi.include_dir()}' layout.cc", tmp_path)
