from SCons.Script import Default, DefaultEnvironment

environment = DefaultEnvironment()
environment.Append(LIBS=["m"], CCFLAGS=["-Os"])
Default(environment.BuildProgram())
