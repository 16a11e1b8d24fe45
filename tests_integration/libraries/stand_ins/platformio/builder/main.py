from SCons.Script import Default, DefaultEnvironment

environment = DefaultEnvironment()
environment.Append(LIBS=["m"])
Default(environment.BuildProgram())
