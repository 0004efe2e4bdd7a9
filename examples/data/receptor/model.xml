<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="receptor">
    <listOfCompartments>
      <compartment id="cell" size="1" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="resting" compartment="cell" initialConcentration="1" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="active" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="inhibitor" compartment="cell" initialConcentration="0" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="basal" value="0.02" constant="true"/>
      <parameter id="k_on" value="0.8" constant="true"/>
      <parameter id="k_off" value="3" constant="true"/>
      <parameter id="k_inhibitor" value="0.15" constant="true"/>
      <parameter id="ligand" value="0" constant="true"/>
    </listOfParameters>
    <listOfReactions>
      <reaction id="switch_on" reversible="false">
        <listOfReactants><speciesReference species="resting" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="active" stoichiometry="1" constant="true"/></listOfProducts>
        <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/><ci>cell</ci><ci>resting</ci><apply><plus/><ci>basal</ci><apply><times/><ci>k_on</ci><ci>ligand</ci></apply></apply></apply>
        </math></kineticLaw>
      </reaction>
      <reaction id="switch_off" reversible="false">
        <listOfReactants><speciesReference species="active" stoichiometry="1" constant="true"/></listOfReactants>
        <listOfProducts><speciesReference species="resting" stoichiometry="1" constant="true"/></listOfProducts>
        <listOfModifiers><modifierSpeciesReference species="inhibitor"/></listOfModifiers>
        <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/><ci>cell</ci><ci>k_off</ci><ci>active</ci><ci>inhibitor</ci></apply>
        </math></kineticLaw>
      </reaction>
      <reaction id="induction" reversible="false">
        <listOfProducts><speciesReference species="inhibitor" stoichiometry="1" constant="true"/></listOfProducts>
        <listOfModifiers><modifierSpeciesReference species="active"/></listOfModifiers>
        <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/><ci>cell</ci><ci>k_inhibitor</ci><ci>active</ci></apply>
        </math></kineticLaw>
      </reaction>
      <reaction id="decay" reversible="false">
        <listOfReactants><speciesReference species="inhibitor" stoichiometry="1" constant="true"/></listOfReactants>
        <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/><ci>cell</ci><ci>k_inhibitor</ci><ci>inhibitor</ci></apply>
        </math></kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
