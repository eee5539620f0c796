# Outside the kit, run `make PIN_ROOT=KIT`. Name the tools in makefile.rules.
CONFIG_ROOT := $(if $(PIN_ROOT),$(PIN_ROOT)/source/tools/Config,../Config)
include $(CONFIG_ROOT)/makefile.config
include makefile.rules
include $(TOOLS_ROOT)/Config/makefile.default.rules
